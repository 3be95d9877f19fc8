"""A board that lacks an input would skip its nodes, and give nothing."""

import json
from pathlib import Path

import pytest
from support import cli

from node_engine import EngineError, create_runner, invoke

SCHEMA = {"properties": {"name": {}, "times": {"type": "number", "default": "2"}, "mood": {}}, "required": ["name"]}
ASK, SAY = {"id": "ask", "type": "input", "configuration": {"schema": SCHEMA}}, {"id": "say", "type": "output"}
BOARD = {"nodes": [ASK, SAY], "edges": [{"from": "ask", "to": "say", "out": "*"}]}


async def test_defaults_are_applied_except_by_a_runner():
    assert invoke(BOARD, {"name": "Ada", "extra": 1}) == {"name": "Ada", "times": 2, "extra": 1}
    runner = create_runner(BOARD)
    await runner.run({"mod": 1})
    assert runner.outputs == {"mod": 1}


@pytest.mark.parametrize(
    ("given", "message"), [({}, "'name' is required"), ({"name": "Ada", "Mood": 1}, "Did you mean 'mood'")]
)
def test_a_missing_or_misspelt_input_is_named(given, message):
    with pytest.raises(EngineError, match=message):
        invoke(BOARD, given)


def test_the_terminal_asks_for_what_is_missing():
    Path("board.json").write_text(json.dumps(BOARD))
    done = cli("flow", "test", "board.json", "--inputs", "nme=Ada", input="Bob\n\n\n")
    assert "Did you mean 'name'" in done.stderr
    assert json.loads(done.stdout) == {"name": "Bob", "times": 2}


def test_values_wait_for_the_input_that_follows_a_secret():
    secret = {"id": "key", "type": "secrets", "configuration": {"keys": ["A_KEY"]}}
    board = {"nodes": [secret, ASK, SAY], "edges": [{"from": "key", "to": "ask"}, *BOARD["edges"]]}
    Path("board.json").write_text(json.dumps(board))
    assert json.loads(cli("flow", "test", "board.json", "--inputs", "name=Ada", input="k\n").stdout)["name"] == "Ada"
