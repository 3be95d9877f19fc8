"""The `flow` commands, as a person runs them."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from flow_support import flex, printed, stored_bytes, write
from service_support import Server
from support import BIN, cli, steps, wait_until

ASKS = """
    import node_engine as ne

    def flow():
        size = ne.ask("Size", {"type": "integer", "minimum": 1})
        return {"size": size, "length": len(ne.secret("SHOP_TOKEN"))}
"""
CHAT = """
    def flow(question: str, chat_history: list, mark: str = "."):
        if question == "fail":
            raise ValueError("no such thing")
        yield " ".join(f"{each['role']}={each['content']}" for each in chat_history[:2])
        yield question.upper() + mark
"""


@contextmanager
def on_terminal(*arguments):
    """The process, a function that waits for it to show some text, and one that types."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    start = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    process = subprocess.Popen([sys.executable, "-c", start, BIN / "node-engine", *arguments], stdin=theirs)
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        def look():
            screen.extend(file.read() or b"")
            return text.encode() in screen

        wait_until(look)
        return screen.decode()

    with os.fdopen(ours, "rb", buffering=0) as file:
        try:
            process.terminal = theirs
            yield process, shows, lambda text: os.write(ours, text.encode())
        finally:
            process.kill()
            process.wait()
            os.close(theirs)


def test_questions_are_asked_on_the_terminal_and_secrets_are_hidden():
    with on_terminal("flow", "test", flex(ASKS)) as (process, shows, type_in):
        shows("Size: ")
        type_in("0\n")
        shows("minimum")
        type_in("3\n")
        shows("SHOP_TOKEN: ")
        type_in("hidden-as-typed\n")
        screen = shows('"length": 15')
        assert process.wait(30) == 0
    assert '"size": 3' in screen and "hidden-as-typed" not in screen
    assert b"hidden-as-typed" not in stored_bytes()


@pytest.mark.parametrize("typed", ["", "3\n"])
def test_ctrl_c_at_a_question_leaves_the_terminal_usable_and_the_run_paused(typed):
    termios = pytest.importorskip("termios")
    with on_terminal("flow", "test", flex(ASKS)) as (process, shows, type_in):
        shows("Size: ")
        type_in(typed)
        shows("SHOP_TOKEN: " if typed else "Size: ")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
        assert "Traceback" not in shows("run resume")
        assert termios.tcgetattr(process.terminal)[3] & termios.ECHO
    assert [run["status"] for run in printed("run", "list", "--single")] == ["paused"]


def test_interactive_chat_keeps_history_and_survives_a_failed_turn():
    done = cli("flow", "test", flex(CHAT), "--interactive", "--inputs", "mark=!", input="a\nfail\nb\n", check=False)
    assert done.stdout.splitlines() == ["Bot: A!", "Bot: user=a assistant=A!B!"]
    assert done.stderr.count("User:") == 4 and "no such thing" in done.stderr and done.returncode == 1


def test_interactive_needs_a_chat():
    assert "chat_history" in cli("flow", "test", flex(ASKS), "--interactive", check=False).stderr


def test_only_the_result_goes_to_stdout_and_a_failure_shows_its_line():
    folder = flex("""
        import node_engine as ne
        print("importing")

        def flow(n: int):
            print("working")
            ne.log("halfway")
            return {"inverse": 1 / n}
    """)
    done = cli("flow", "test", "--flow", folder, "--inputs", "n=2")
    assert yaml.safe_load(done.stdout) == {"inverse": 0.5}
    assert done.stderr.split() == ["importing", "working", "[info]", "python:", "halfway"]
    failed = cli("flow", "test", folder, "--inputs", "n=0", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "ZeroDivisionError" in failed.stderr and 'flow.py", line 8' in failed.stderr
    assert "node_engine" not in failed.stderr


def test_step_flows_and_boards_are_tested_too():
    write({"steps.yaml": steps(("set", "SetValues", {"values": {"done": True}}), context={"n": 0})})
    assert printed("flow", "test", "steps.yaml", "--inputs", "n=5").items() >= {"n": 5, "done": True}.items()
    for flag, value in (("--init", "n=1"), ("--node", "set")):
        assert "is not one" in cli("flow", "test", "steps.yaml", flag, value, check=False).stderr
    schema = {"type": "object", "properties": {"n": {"type": "number", "title": "Number"}}, "required": ["n"]}
    nodes = [{"id": "in", "type": "input", "configuration": {"schema": schema}}, {"id": "out", "type": "output"}]
    write({"board.yaml": {"nodes": nodes, "edges": [{"from": "in", "to": "out", "out": "n", "in": "n"}]}})
    assert printed("flow", "test", "board.yaml", "--inputs", "n=5") == {"n": 5}
    assert printed("flow", "test", "board.yaml", input="6\n") == {"n": 6}


def test_additional_includes_appear_at_the_root_and_the_folder_stays_clean():
    write({"shared/words/__init__.py": "WORD = 'a'", "shared/note.txt": "b", "app/data/own": "c", "data/more": "d"})
    code = """
        from pathlib import Path
        import words

        def flow():
            Path("written").write_text("e")
            beside = Path(__file__).resolve().with_name("note.txt")
            return words.WORD + beside.read_text() + open("data/own").read() + open("data/more").read()
    """
    folder = flex(code, additional_includes=["../shared/words", "../shared/note.txt", "../data"])
    Path("tmp").mkdir()
    assert cli("flow", "test", folder, env={"TMPDIR": str(Path("tmp").absolute())}).stdout == "abcd\n"
    assert {path.name for path in folder.iterdir()} == {"data", "flow.py", "flow.flex.yaml", "written"}
    assert Path("shared/words/__init__.py").exists() and not list(Path("tmp").iterdir())


def test_save_writes_a_flow_file_that_runs_and_overwrites_nothing():
    code = """
        from typing import TypedDict
        from promptflow.connections import CustomConnection

        class Reply(TypedDict):
            total: float

        class Price:
            def __init__(self, rate: float = 0.5, shop: CustomConnection = None):
                self.rate = rate

            def __call__(self, items: list[int], gift: bool = False, note: str | None = None) -> Reply:
                return {"total": sum(items) * self.rate}
    """
    write({"price.py": code, ".env": "KEY=1", "requirements.txt": ""})
    cli("flow", "save", "--entry", "price:Price", "--path", "out")
    assert {path.name for path in Path("out").iterdir()} == {"price.py", "requirements.txt", "flow.flex.yaml"}
    assert yaml.safe_load(Path("out/flow.flex.yaml").read_text()) == {
        "entry": "price:Price",
        "inputs": {"items": {"type": "list"}, "gift": {"type": "bool", "default": False}, "note": {"type": "string"}},
        "outputs": {"total": {"type": "double"}},
        "init": {"rate": {"type": "double", "default": 0.5}, "shop": {"type": "CustomConnection"}},
        "environment": {"python_requirements_txt": "requirements.txt"},
    }
    assert printed("flow", "test", "out", "--inputs", 'items=[1, "3"]') == {"total": 2.0}
    assert "not empty" in cli("flow", "save", "--entry", "price:Price", "--path", "out", check=False).stderr
    cli("flow", "save", "--entry", "price:Price")
    assert "exists already" in cli("flow", "save", "--entry", "price:Price", check=False).stderr


def test_validate_and_show_run_nothing():
    code = "class flow:\n    def __init__(self, key): 1 / 0\n    def __call__(self): ..."
    assert printed("flow", "validate", "--source", flex(code)) == {"result": "Succeeded"}
    assert "flow:Name" in cli("flow", "validate", "app/flow.py", check=False).stderr
    assert "flowchart" in cli("flow", "show", "app").stdout
    flex(code + "\n    def __aggregate__(self): ...")
    assert "(self, results)" in cli("flow", "validate", "app", check=False).stderr


def test_serve_has_the_flows_folder_init_and_the_requests_headers():
    code = """
        import node_engine as ne

        class flow:
            def __init__(self, n: int):
                self.n, self.note = n, open("note.txt").read()

            def __call__(self):
                return [self.n, self.note, ne.request_headers()["x-user"]]
    """
    write({"note.txt": "here"}, flex(code))
    with Server("flow", "serve", "app", "--store", "sqlite:///s.db", env={"PF_FLOW_INIT_CONFIG": '{"n": 2}'}) as server:
        assert server.post("/score", {}, {"X-User": "ann"}).json == [2, "here", "ann"]
    assert Path("s.db").exists()
    assert "'n' is missing" in cli("flow", "serve", "app", "--port", "0", check=False).stderr


def test_ui_opens_the_chat_page_with_the_inputs():
    write({"browser": '#!/bin/sh\necho "$1" > "$OPENED"\n'})
    Path("browser").chmod(0o755)
    env = {"BROWSER": str(Path("browser").absolute()), "OPENED": str(opened := Path("opened").absolute())}
    with Server("flow", "test", flex(CHAT), "--ui", "--inputs", "mark=!", env=env) as server:
        url = wait_until(lambda: opened.exists() and opened.read_text())
        assert url.strip() == f"{server.url}/#/chat?inputs=%7B%22mark%22%3A%22%21%22%7D"
        assert server.post("/score", {"question": "a", "chat_history": []}).json == "A."
