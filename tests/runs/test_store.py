import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import json_values, steps

from node_engine import ainvoke, create_runner, open_run
from node_engine.core.errors import StoreError
from node_engine.core.values import decode, encode
from node_engine.store import default_url, open_store, packing, writer

COUNTING = steps(*[(key, "SetValues", {"add": {"n": 1}}) for key in "abc"])


@given(
    st.lists(json_values | st.sampled_from(["\x01b" + "0" * 32, "\x01p", "\x01" * 600, "x" * 600])), st.integers(1, 60)
)
def test_packing_gives_back_what_it_was_given(items, times):
    events = [{"value": {"nested": [items * times, items]}}]
    data, blobs = packing.pack(encode(events))
    assert json.dumps(packing.unpacker(blobs.__getitem__)(decode(data))) == json.dumps(events)


async def test_storage_grows_linearly_with_a_conversation_of_many_runs(store):
    turn = steps(("s", "StoreContent", {"source": "said"}), ("r", "RetrieveContent", {"key": "said"}), session_id="s")
    sizes = []
    for number in range(300):
        await ainvoke(turn, {"said": {"sender": "user", "content": f"{number:04d}" * 50}}, store=store)
        if number % 100 == 99:
            sql = "SELECT SUM(LENGTH(data)) FROM {}"
            sizes.append(sum(store.database.query(sql.format(table))[0][0] for table in ("events", "blobs")))
    assert sizes[2] - sizes[1] < 1.3 * sizes[0]
    assert len(store.outputs(store.runs(limit=1)[0])["said"]) == 301


def failing(store, monkeypatch, fails):
    """Make the writes for which `fails(number)` is true raise, as a full disk would."""
    count = iter(range(10**6))
    for name in ("write", "write_one"):

        def write(*args, real=getattr(store.database, name), **options):  # noqa: B008
            if fails(next(count)):
                raise StoreError("database or disk is full")
            return real(*args, **options)

        monkeypatch.setattr(store.database, name, write)


async def test_a_commit_that_fails_for_a_while_is_retried(store, monkeypatch):
    failing(store, monkeypatch, lambda number: 2 <= number < 6)
    assert (await ainvoke(COUNTING, store=store))["n"] == 3
    assert store.runs()[0].status == "completed"


async def test_with_a_full_disk_the_run_stops_resumably_and_reports_nothing_unsaved(store, monkeypatch):
    runner, done = create_runner(COUNTING, store=store), []
    runner.add_event_listener("nodeend", lambda event: done.append(event.node["id"]))
    with monkeypatch.context() as patch:
        patch.setattr(writer, "PATIENCE", 0.05)
        failing(store, patch, lambda number: number >= 2)
        assert await runner.run()
    assert (runner.status, done) == ("interrupted", ["a"])
    assert "can be resumed" in str(runner.error)
    again = open_run(runner.id, store=store)
    assert await again.run()
    assert again.outputs["n"] == 3


async def test_a_lock_held_by_someone_else_delays_the_run_but_not_the_loop(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/runs.db")
    with closing(sqlite3.connect(tmp_path / "runs.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        blocked = asyncio.create_task(ainvoke(COUNTING, store=store))
        await asyncio.sleep(0.1)
        assert (await ainvoke(COUNTING))["n"] == 3
        assert not blocked.done()
    assert (await blocked)["n"] == 3


def test_a_newer_format_is_refused(store, store_url):
    store.database.write(lambda cursor: cursor.execute("INSERT INTO format VALUES (99)"))
    store.close()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        open_store(store_url)


def test_the_default_store_is_private_and_at_the_top_of_the_repository(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    assert default_url() == f"sqlite:///{tmp_path}/.node-engine/runs.db"
    assert (tmp_path / ".node-engine").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / ".node-engine/.gitignore").read_text() == "*\n"


def test_power_loss_setting(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/runs.db?sync=full")
    assert store.database.write(lambda cursor: cursor.execute("PRAGMA synchronous").fetchone()) == (2,)


@pytest.mark.parametrize(
    ("url", "message"), [("mysql://x", "sqlite:///path"), ("sqlite:///notes.txt", "not a database")]
)
def test_a_bad_store_says_what_to_do(url, message, tmp_path):
    (tmp_path / "notes.txt").write_text("Some notes of mine. " * 20)
    with pytest.raises(StoreError, match=message):
        open_store(url)
    assert (tmp_path / "notes.txt").read_text().startswith("Some notes")
