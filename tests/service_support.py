"""Starts real service processes, and talks to them with nothing but the standard library.

with Server("serve", root, "--store", store_url) as server:
    assert server.get("/health").json["status"] == "Healthy"
    server.restart()  # kill -9, and start again on the same port
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import pytest
from support import BIN, free_port, wait_until

# For tests in which the store is beside the point.
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def message(self):
        return self.json["error"]["message"]


@dataclass
class Frame:
    id: int | None
    event: str | None
    data: str

    @property
    def json(self):
        return json.loads(self.data)


class Stream:
    """An open event stream. Iterating gives its frames until the server ends it."""

    def __init__(self, connection):
        self.connection, self.response = connection, connection.getresponse()
        assert self.response.status == 200, self.response.read()
        self.frames = self._read()

    def _read(self):
        fields = []
        for line in self.response:
            if line != b"\n":
                name, _, value = line.decode().removesuffix("\n").partition(": ")
                fields.append((name, value))
                continue
            named, data = dict(fields), [value for name, value in fields if name == "data"]
            fields = []
            if data:
                yield Frame(int(named["id"]) if "id" in named else None, named.get("event"), "\n".join(data))

    def __iter__(self):
        return self.frames

    def take(self, count):
        return list(islice(self.frames, count))

    def until(self, kind):
        """A run's frames, up to and including the first event of that type."""
        taken = []
        for frame in self.frames:
            taken.append(frame)
            if frame.json["type"] == kind:
                return taken
        raise AssertionError(f"the stream ended with no '{kind}' event: {taken[-3:]}")

    def close(self):
        self.connection.close()


class Server:
    """`node-engine <arguments> --port <a free one>`, started when entered. `command` replaces `node-engine`."""

    def __init__(self, *arguments, env=None, cwd=None, command=(BIN / "node-engine",)):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*map(str, (*command, *arguments)), "--port", str(self.port)]
        self.env, self.cwd = os.environ | (env or {}), cwd
        self.process, self._streams = None, []

    def __enter__(self):
        self._log = tempfile.TemporaryFile("a+")
        return self.start()

    def __exit__(self, *_):
        self.kill()
        for stream in self._streams:
            stream.close()
        print(self.log)  # pytest shows it when a test fails
        self._log.close()

    def launch(self):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(self.command, env=self.env, cwd=self.cwd, **streams)

    def start(self):
        self.launch()
        wait_until(self._listening, 60)
        return self

    def _listening(self):
        assert self.process.poll() is None, f"the service ended with {self.process.returncode}:\n{self.log}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, seconds=30):
        """Send SIGTERM, and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(seconds)

    def restart(self):
        self.kill()
        return self.start()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def send(self, method, path, body=None, headers=None):
        """The connection, with the request sent. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, data, headers or {})
        return connection

    def request(self, method, path, body=None, headers=None):
        with closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def stream(self, path, body=None, headers=None):
        self._streams.append(Stream(self.send("GET" if body is None else "POST", path, body, headers)))
        return self._streams[-1]

    def run(self, flow, inputs=None, **fields):
        reply = self.post("/runs", {"flow": flow, "inputs": inputs} | fields)
        assert reply.status == 200, reply.text
        return reply.json

    def answer(self, run, values, request=None):
        reply = self.post(f"/runs/{run['id']}/resume", {"request": request, "values": values})
        assert reply.status == 200, reply.text
        return reply.json

    def settled(self, run):
        """The run, once it is no longer running."""
        return wait_until(lambda: (now := self.get(f"/runs/{run['id']}").json)["status"] != "running" and now)

    def events(self, run):
        """The run's events so far."""
        return [frame.json for frame in self.stream(f"/runs/{run['id']}/events?live=false")]
