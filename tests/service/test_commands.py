"""The commands as the docs type them, on the examples."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from service_support import Server
from support import BIN, PROJECT, cli, free_port, need, steps, wait_until

from node_engine import invoke, try_component

CHAT = "examples/definitions/simple-continuation-chat.json"


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(PROJECT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns(".*", "__*__"))


@contextmanager
def started():
    with Server("--local_files_root", "examples", command=(sys.executable, "-m", "node_engine.start")) as server:
        os.environ["NODE_ENGINE_URL"] = server.url
        yield server


@pytest.fixture
def service(examples):
    with started() as server:
        yield server


def invoke_flow(*arguments):
    command = [sys.executable, "examples/scripts/invoke-flow.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=150)


@contextmanager
def running(command, ready):
    """Gives a function that reads what the process has printed."""
    with Path("printed").open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_until(lambda: ready in Path("printed").read_text())
            yield Path("printed").read_text
        finally:
            process.kill()


def watching(*arguments):
    return running([sys.executable, "examples/scripts/debug-service.py", *arguments], "Watching")


def failing(**fields):
    Path("fails.json").write_text(json.dumps(steps(("split", "SplitSentences"), **fields)))
    return "fails.json"


def test_a_conversation_goes_on_in_its_session_with_its_log_streamed(service):
    with watching("--log_level", "debug", "sid123") as watched:
        first = invoke_flow(CHAT, "--session_id", "sid123", "--log_level", "debug", "--stream_log")
        second = invoke_flow(CHAT, "--session-id", "sid123", "--stream-log", "--inputs", "message=Bye \x1b[2J")
        wait_until(lambda: "user: Bye \\x1b[2J" in watched())
    result = json.loads(first.stdout)
    assert (first.returncode, result["status"]["error"], result["context"]["message"]) == (0, None, "Hello World")
    assert "[debug] AddMessage: user: Hello World" in first.stderr and "[event] messages: " in first.stderr
    assert "[debug]" not in second.stderr
    assert json.loads(second.stdout)["context"]["response"].endswith("Before that, you said: Hello World")


def test_a_failure_exits_non_zero_and_with_no_model_is_watched_unexplained(service):
    with watching("s") as watched:
        done = invoke_flow(failing(), "--session_id", "s", "--stream_log")
        wait_until(lambda: "will not be explained" in watched())
        assert "[error] test: 'split' (SplitSentences) failed" in watched()
    assert (done.returncode, "must be text" in json.loads(done.stdout)["context"]["error"]) == (1, True)


def test_a_paused_flow_says_how_to_answer_and_inputs_keep_their_types(service):
    approval = "invoke", "examples/definitions/approval.json"
    assert json.loads(cli(*approval, "--inputs", "amount=20").stdout)["context"]["refunded"] == 20
    command = cli(*approval).stderr.rpartition("node-engine ")[2].split()
    assert json.loads(cli(*command, "--values", "approved=yes").stdout)["outputs"]["refunded"] == 250


def test_child_flows_and_a_dry_run(service):
    step = "{key: a, name: InvokeFlow, config: {flow_definition: '{{flows.chat}}'}}"
    Path("parent.yaml").write_text(f"key: parent\nflow: [{step}]")
    arguments = "parent.yaml", "--child_flows", f"chat={CHAT}", f"other={CHAT}"
    assert list(json.loads(invoke_flow(*arguments, "--dry-run").stdout)["context"]["flows"]) == ["chat", "other"]
    assert service.get("/runs").json == []
    assert json.loads(invoke_flow(*arguments).stdout)["context"]["response"] == "Hello. You said: Hello World"


def test_a_command_that_cannot_work_says_why(examples):
    nowhere = {"NODE_ENGINE_URL": f"http://127.0.0.1:{free_port()}"}
    for arguments, words in [
        (("invoke", CHAT), "node-engine serve"),
        (("invoke", CHAT, "--stream-log"), "node-engine serve"),
        (("watch", "s"), "node-engine serve"),
        (("invoke", "examples/definitions/aproval.json"), "Did you mean 'approval.json'?"),
        (("invoke", "examples/registry.json"), "not a step flow"),
    ]:
        done = cli(*arguments, check=False, env=nowhere)
        assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


def test_a_remote_component_in_javascript(examples):
    need(shutil.which("node"), "node is not installed")
    with running(["node", "examples/remote/count-words.mjs", "0"], "Listening") as printed:
        registry = examples / "registry.json"
        registry.write_text(registry.read_text().replace("http://127.0.0.1:8100", printed().split()[-1]))
        context = invoke("examples/definitions/remote-count.json")
        assert (context["text"], context["words"]) == ("ONE FLOW, IN TWO LANGUAGES.", 5)
        with pytest.raises(Exception, match=r"config\.text must be text"):
            invoke(steps(("count", "CountWords")), root=examples)


def test_the_example_components_run_on_their_samples(examples):
    def tried(name):
        return try_component(name, root=examples).context

    assert len(tried("SplitSentences")["sentences"]) == 3
    assert tried("Keywords")["keywords"] == ["flow", "steps"]
    assert tried("Readability")["readability"]["words"] == 18
    assert tried("Summarize")["summary"].endswith("share one context.")


@pytest.mark.parametrize("arguments", [[], [PROJECT / "LICENSE"]])
def test_the_demo(arguments):
    printed = subprocess.check_output([BIN / "python", PROJECT / "examples" / "demo.py", *arguments], text=True)
    assert "nodeend     summarize changed: summary" in printed and "has completed" in printed
    assert not arguments or "keywords          software, copyright" in printed


def test_with_a_model_a_failure_is_explained(model, examples):
    with started(), watching("s") as watched:
        invoke_flow(failing(), "--session_id", "s", "--stream_log")
        wait_until(lambda: "[explanation] " in watched() or "not be explained" in watched(), 150)
        assert len(watched().partition("[explanation] ")[2].split()) > 3, watched()


@pytest.mark.timeout(400)
def test_with_a_model_two_turns_have_streamed_logs_and_stored_memories(model, examples):
    command = (
        CHAT.replace("continuation-chat", "cognition"),
        "--session_id",
        "s",
        "--log_level",
        "debug",
        "--stream_log",
    )
    with started():
        turns = [invoke_flow(*command), invoke_flow(*command, "--inputs", "message=What is my name?")]
    assert [(turn.returncode, "[debug] " in turn.stderr) for turn in turns] == [(0, True)] * 2, turns
    first, second = (json.loads(turn.stdout)["context"] for turn in turns)
    assert [message["sender"] for message in second["messages"]] == ["user", "Sage"] * 2
    assert "Ada" in second["response"]["content"]
    assert first["memories"] and second["memories"][: len(first["memories"])] == first["memories"]
