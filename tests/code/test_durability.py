"""Code flows pause, resume in a new process, fork and replay."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from flow_support import flex, pause, printed, recording_model, stored_bytes, write
from support import cli, collect, of_type

import node_engine as ne
from node_engine import EngineError, create_runner, open_run
from node_engine.models.connections import OpenAIModelConfiguration

STORE = "sqlite:///.node-engine/runs.db"
KEY = "sk-very-private-0123456789"

ROUNDS = """
    import os
    import node_engine as ne

    @ne.step
    def draft(number):
        print(number, file=open("drafts", "a"))
        return f"d{number}"

    class flow:
        def __init__(self, prefix: str):
            self.prefix = prefix

        def __call__(self, rounds: int):
            said = []
            for number in range(rounds):
                try:
                    said.append(draft(number) + ne.ask("Well?"))
                except Exception:
                    said.append("swallowed")
            return {"said": [self.prefix, os.environ["STAGE"], *said]}
"""


def test_each_round_resumes_in_a_new_process_with_its_init_folder_and_environment():
    folder = flex(ROUNDS, environment_variables={"STAGE": "dev"})
    run = pause(
        folder, "--init", "prefix=007", "--inputs", "rounds=3", "--environment-variables", "STAGE=qa", f"API_KEY={KEY}"
    )
    for answer in "abc":
        shown = printed("run", "resume", run, "--values", f"answer={answer}")
    assert shown["outputs"] == {"said": ["007", "qa", "d0a", "d1b", "d2c"]}
    assert (folder / "drafts").read_text().split() == ["0", "1", "2"]
    assert KEY.encode() not in stored_bytes()


def test_code_that_no_longer_matches_stops_with_both_names():
    folder = flex(ROUNDS, environment_variables={"STAGE": "dev"})
    run = pause(folder, "--init", "prefix=p", "--inputs", "rounds=1")
    code = (folder / "flow.py").read_text()
    (folder / "flow.py").write_text(code.replace("draft(", "sketch("))
    stopped = printed("run", "resume", run, "--values", "answer=a", check=False)
    assert stopped["status"] == "interrupted" and "'draft'" in stopped["error"] and "'sketch'" in stopped["error"]
    (folder / "flow.py").write_text(code)
    assert printed("run", "resume", run)["outputs"] == {"said": ["p", "dev", "d0a"]}


KEYED = """
    import node_engine as ne
    from promptflow.core import OpenAIModelConfiguration

    class flow:
        def __init__(self, model: OpenAIModelConfiguration, sort_key: str = ""):
            self.model, self.sort_key = model, sort_key

        def __call__(self):
            ne.ask("Go on?")
            return {"length": len(self.model.api_key), "key": self.model.api_key, "by": self.sort_key}
"""
INIT = {"model": {"model": "small", "api_key": KEY}, "sort_key": "relevance"}


def test_a_key_in_init_is_never_stored_and_is_asked_for_again():
    write({"init.yaml": INIT})
    run = pause(flex(KEYED), "--init", "init.yaml")
    [request] = printed("run", "resume", run, "--values", "answer=y")["pending"]
    assert request["keys"] == ["INIT_MODEL_API_KEY"]
    outputs = printed("run", "resume", run, "--values", f"INIT_MODEL_API_KEY={KEY}")["outputs"]
    assert (outputs["length"], outputs["by"]) == (len(KEY), "relevance") and KEY not in outputs["key"]
    assert KEY.encode() not in stored_bytes()
    assert KEY not in cli("run", "export", run).stdout


def test_a_key_that_came_from_the_environment_is_found_there_again():
    os.environ["SHOP_KEY"] = KEY
    run = pause(flex(KEYED, sample={"init": {"model": {"model": "small", "api_key": "${env:SHOP_KEY}"}}}))
    assert printed("run", "resume", run, "--values", "answer=y")["outputs"]["length"] == len(KEY)
    assert KEY.encode() not in stored_bytes()


async def test_two_flows_with_different_keys_each_get_their_own_back():
    folder, runs = flex(KEYED), {}
    for key in (KEY, KEY + "-longer"):
        runner = create_runner(folder, init={"model": OpenAIModelConfiguration("small", api_key=key)}, store=STORE)
        assert not await runner.run()
        await runner.suspend()
        runs[runner.id] = key
    for run, key in runs.items():
        runner = open_run(run, store=STORE)
        assert await runner.run({"answer": "y"})
        assert runner.outputs["key"] == key


def test_a_key_is_masked_when_init_fails():
    folder = flex(
        "class flow:\n    def __init__(self, api_key): raise ValueError(api_key)\n    def __call__(self): ..."
    )
    done = cli("flow", "test", folder, "--init", f"api_key={KEY}", check=False)
    assert "flow.__init__ failed: ValueError" in done.stderr and KEY not in done.stderr


def test_a_key_in_a_prompty_stays_in_its_file():
    with recording_model() as (url, seen):
        header = f"model:\n  configuration:\n    model: small\n    base_url: {url}\n    api_key: {KEY}"
        write({"ask.prompty": f"---\n{header}\n---\nuser:\n{{{{word}}}}"})
        cli("flow", "test", "ask.prompty", "--inputs", "word=one")
        [run] = printed("run", "list", "--single")
        cli("run", "fork", run["id"], "--at", "1", "--values", "word=two")
    assert [(each["key"], each["messages"][0]["content"]) for each in seen] == [
        (f"Bearer {KEY}", word) for word in ("one", "two")
    ]
    assert KEY.encode() not in stored_bytes()


def test_a_class_of_a_script_is_found_again():
    script = """
        import node_engine as ne

        class Greet:
            def __init__(self, word): self.word = word
            def __call__(self): return self.word + ne.ask("Who?")

        if __name__ == "__main__":
            ne.invoke(Greet, init={"word": "hi "}, store="sqlite:///runs.db")
    """
    write({"script.py": script})
    said = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stderr
    run = said.rpartition("Run ")[2].split()[0]
    shown = printed("run", "resume", run, "--values", "answer=Ann", "--store", "sqlite:///runs.db")
    assert shown["outputs"] == {"output": "hi Ann"}


async def test_a_closure_must_be_passed_again():
    async def flow():
        return await ne.ask("Who?")

    runner = create_runner(flow, store=STORE)
    await runner.run()
    await runner.suspend()
    with pytest.raises(EngineError, match=r"open_run\(run, flow="):
        open_run(runner.id, store=STORE)
    again = open_run(runner.id, flow=flow, store=STORE)
    assert await again.run({"answer": "Ann"}) and again.outputs == {"output": "Ann"}


async def test_a_finished_child_is_not_run_again_and_traces_show():
    calls = []

    @ne.trace
    def child():
        calls.append(1)
        return "made"

    def parent():
        return [ne.call_flow(child)["output"], ne.ask("Well?")]

    runner = create_runner(parent, store=STORE)
    events = collect(runner)
    await runner.run()
    await runner.suspend()
    assert [event.kind for event in of_type(events, "callstart")] == ["flow", "trace"]
    again = open_run(runner.id, flow=parent, store=STORE)
    await again.run({"answer": "yes"})
    assert again.outputs == {"output": ["made", "yes"]} and calls == [1]


def test_fork_with_a_changed_input_and_replay_against_new_code():
    code = "import node_engine as ne\ndef flow(n: int): return {'said': ne.ask('Word?') * n}"
    folder = flex(code)
    assert printed("flow", "test", folder, "--inputs", "n=2", input="a\n") == {"said": "aa"}
    [run] = printed("run", "list", "--single")
    fork = printed("run", "fork", run["id"], "--at", "flow", "--values", "n=3")
    assert printed("run", "resume", fork["id"], "--values", "answer=b")["outputs"] == {"said": "bbb"}
    Path("run.json").write_text(cli("run", "export", run["id"]).stdout)
    assert ne.replay("run.json") == {"said": "aa"}
    (folder / "flow.py").write_text(code.replace("* n", "* (n + 1)"))
    with pytest.raises(AssertionError, match="aaa"):
        ne.replay("run.json")
