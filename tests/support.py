"""Helpers that tests of every area share."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import strategies as st

PROJECT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def need(present, reason):
    """Skip for want of a browser, server or model. In CI, where all are installed, fail instead."""
    if not present:
        (pytest.fail if os.environ.get("NODE_ENGINE_NO_SKIPS") else pytest.skip)(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.02)
    return value


def cli(*arguments, check=True, env=None, **options):
    """Run `node-engine` in a process of its own."""
    command = [str(BIN / "node-engine"), *map(str, arguments)]
    options.setdefault("input", "")
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, env=os.environ | (env or {}), **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def steps(*items, **fields):
    """A step flow from (key, name) and (key, name, config) tuples."""
    listed = [dict(zip(("key", "name", "config"), item, strict=False)) for item in items]
    return {"key": "test", "flow": listed} | fields


def collect(runner):
    """A list that fills with the runner's events."""
    events = []
    runner.add_event_listener("*", events.append)
    return events


def of_type(events, kind):
    return [event for event in events if event.type == kind]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=10,
)
