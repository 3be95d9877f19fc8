"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from support import free_port, need

_numbers = count()


def _programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(each).resolve().parent for each in found if each), None)


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -N 300"
        self.run("pg_ctl", "-w", "-l", self.folder / "log", "-o", settings, "start")

    def stop(self):
        """As a crash would: with no checkpoint, and no goodbye to clients."""
        self.run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, database="postgres"):
        return f"postgresql://engine@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def database(self):
        import psycopg

        name = f"test{next(_numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        yield self.url(name)
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])


@contextmanager
def running():
    programs = _programs()
    need(programs, "PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(programs, Path(folder))
        server.run("initdb", "-U", "engine", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.stop()
