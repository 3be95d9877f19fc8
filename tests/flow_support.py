"""Helpers for the tests of code flows and DAGs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import yaml
from support import cli


def write(files, folder="."):
    """Text is dedented, and anything else is written as YAML. Returns the folder."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
    return Path(folder).absolute()


def flex(code, name="flow", folder="app", **more):
    return write({"flow.py": code, "flow.flex.yaml": {"entry": f"flow:{name}"} | more}, folder)


def node(name, path=None, inputs=None, **more):
    source = {"type": "code", "path": path or f"{name}.py"}
    return {"name": name, "type": "python", "source": source, "inputs": inputs or {}} | more


def dag(nodes, outputs, files=None, inputs=None, folder="dag", **more):
    """`inputs` maps names to types, and `outputs` to references. Each Python file gets `tool` and `ne`."""
    head = "import node_engine as ne\nfrom promptflow.core import log_metric, tool\n"
    files = {name: head + dedent(text) if name.endswith(".py") else text for name, text in (files or {}).items()}
    definition = {
        "inputs": {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in (inputs or {}).items()},
        "outputs": {name: {"reference": reference} for name, reference in outputs.items()},
        "nodes": nodes,
    }
    return write(files | {"flow.dag.yaml": definition | more}, folder)


def printed(*arguments, **options):
    return json.loads(cli(*arguments, **options).stdout)


def pause(*arguments, **options):
    """The id of the run that `flow test` leaves waiting."""
    done = cli("flow", "test", *arguments, check=False, **options)
    assert done.returncode == 1 and "run resume" in done.stderr, done.stderr
    return done.stderr.split()[-1]


def stored_bytes(folder=".node-engine"):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert any(path.suffix == ".db" for path in files)
    return b"".join(path.read_bytes() for path in files)


@contextmanager
def recording_model(message=None):
    """The URL of a server that answers like a model, and a list of what it is sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(body | {"path": self.path, "key": self.headers["Authorization"] or self.headers["api-key"]})
            choice = {"message": message or {"role": "assistant", "content": "fine"}}
            reply = json.dumps({"choices": [choice], "data": [{"embedding": [0.5, 1.5]}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
