"""Starts the service, has it review a text, and shows the run's events and result. It needs no model.

Usage: python examples/demo.py [FILE]. The default is the project's README.
"""

import json
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

from node_engine import Client

EXAMPLES = Path(__file__).resolve().parent


@contextmanager
def service():
    """The address of a service on a free port, with a store that is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--host", "127.0.0.1", "--port", "0", "--store", f"sqlite:///{folder}/runs.db"]
        command = [sys.executable, "-m", "node_engine", "serve", EXAMPLES, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr:
                    print(line, end="")
                    if "listening on" in line:
                        break
                else:
                    sys.exit("The service did not start.")
                yield line.split()[-1]
            finally:
                process.terminate()


def describe(event):
    match event.type:
        case "nodestart":
            return f"{event.node['id']} ({event.node['type']})"
        case "nodeend":
            return f"{event.node['id']} changed: {', '.join(event.outputs or ['nothing'])}"
        case "callstart":
            return f"{event.kind}.{event.name}"
        case "log":
            return event.message
        case "message":
            return f"{event.event}: {event.data}"
    return ""


def main(file):
    text = file.read_text(encoding="utf-8-sig")
    definition = json.loads((EXAMPLES / "definitions" / "review-text.json").read_bytes())
    with service() as url:
        client = Client(url)
        print(f"\nSending the flow '{definition['key']}', with the {len(text):,} characters of {file.name}.\n")
        run = client.start(definition, {"text": text}, wait=False)
        for number, event in client.events(run.id):
            print(f"{number:4}  {event.type:10}  {describe(event)}".rstrip())
        run = client.run(run.id)
    if run.error or "summary" not in run.outputs:
        sys.exit(run.error or f"{file} has no sentences.")
    print(f"\nRun {run.id} has {run.status}.\n")
    report = run.outputs["readability"] | {"keywords": ", ".join(run.outputs["keywords"])}
    for name, value in (report | {"summary": run.outputs["summary"]}).items():
        print(textwrap.fill(str(value), 100, initial_indent=f"{name:18}", subsequent_indent=" " * 18))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]) if sys.argv[1:] else EXAMPLES.parent / "README.md")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"Give the demo a text file in UTF-8: {error}")
