"""Keys that are given as plain inputs reach their node, and never the store."""

from pathlib import Path

import pytest
from flow_support import dag, node, pause, printed, stored_bytes
from support import cli

KEY = "sk-written-out-0123456789"
USE = "@tool\ndef use(api_key: str, word: str):\n    return [api_key[::-1], word]"


def keyed(source, declared=None, code=USE):
    nodes = [node("use", inputs={"api_key": source, "word": "${inputs.token}"})]
    inputs = {"token": {"type": "string", "default": "ordinary text"}} | ({"api_key": declared} if declared else {})
    return dag(nodes, {"used": "${use.output}"}, {"use.py": code}, inputs)


@pytest.mark.parametrize(
    ("source", "declared", "given"),
    [
        (KEY, None, []),
        ("${inputs.api_key}", {"type": "string", "default": KEY}, []),
        ("${inputs.api_key}", "string", [f"api_key={KEY}"]),
    ],
    ids=["literal", "default", "given"],
)
def test_a_key_is_used_and_not_stored(source, declared, given):
    folder, expected = keyed(source, declared), [KEY[::-1], "ordinary text"]
    assert printed("flow", "test", folder, "--inputs", "token=ordinary text", *given) == {"used": expected}
    Path("data.jsonl").write_text('{"text": "ordinary text"}')
    mapping = ["--column-mapping", "token=${data.text}", *given]
    cli("run", "create", "--flow", folder, "--data", "data.jsonl", "--name", "a", *mapping)
    assert printed("run", "export", "a")["outputs.used"] == expected
    assert KEY.encode() not in stored_bytes()


def test_a_resumed_run_reads_the_key_from_the_file():
    run = pause(keyed(KEY, code=USE.replace("word]", "ne.ask('Well?')]")))
    assert KEY[::-1] in cli("run", "resume", run, input="yes\n").stdout
    assert KEY.encode() not in stored_bytes()
