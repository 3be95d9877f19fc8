"""Several services on one store are one service."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import postgres_server
import pytest
from support import cli, free_port, steps, wait_until

from node_engine.store.postgres import LEASE

ASKING = steps(("a", "Work", {"name": "a"}), ("q", "AskUser", {"question": "Name?"}), ("b", "Work", {"name": "b"}))
GATED = steps(
    ("a", "Work", {"name": "a"}),
    ("b", "Work", {"name": "b", "gate": "gate"}),
    ("s", "StoreContent", {"source": "b", "key": "done"}),
    ("r", "RetrieveContent", {"key": "done", "target": "stored"}),
)


def executions(name):
    log = Path(f"{name}.log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def held_at_the_gate(server):
    run = server.run(GATED, wait=False)
    wait_until(lambda: executions("b"))
    return run


def test_any_replica_answers_for_a_pause_and_streams_the_run(replica, store_url):
    one, other = replica(store_url), replica(store_url)
    run = one.run(ASKING)
    stream = one.stream(f"/runs/{run['id']}/events")
    done = other.answer(run, {"answer": "Ada"})
    assert (done["status"], done["outputs"]["b"]) == ("completed", other.process.pid)
    frames = list(stream)
    assert [frame.id for frame in frames] == list(range(1, len(frames) + 1))
    assert frames[-1].json["type"] == "end"
    assert one.get(f"/runs/{run['id']}").json == done
    assert one.post(f"/runs/{run['id']}/resume", {"values": {"answer": "Bob"}}).status == 409
    assert len(executions("a")) == 1


def test_of_two_answers_to_two_replicas_one_wins(replica, store_url):
    servers = replica(store_url), replica(store_url)
    for turn in range(1, 11):
        run = servers[0].run(ASKING)
        path, request = f"/runs/{run['id']}/resume", run["pending"][0]["id"]
        calls = [(path, {"request": request, "values": {"answer": each.url}}) for each in servers]
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda server, call: server.post(*call), servers, calls))
        assert sorted(reply.status for reply in replies) == [200, 409]
        winner = next(server for server, reply in zip(servers, replies, strict=True) if reply.status == 200)
        assert servers[0].settled(run)["outputs"]["answer"] == winner.url
        assert len(executions("b")) == turn


def test_an_answer_waits_for_a_branch_that_another_replica_is_executing(replica, store_url):
    one, other = replica(store_url), replica(store_url)
    branches = [[{"key": "q", "name": "AskUser", "config": {"question": "Name?"}}], GATED["flow"][1:2]]
    run = one.run(steps(("p", "Parallel", {"branches": branches})), wait=False)
    wait_until(lambda: other.get(f"/runs/{run['id']}").json["pending"] and executions("b"))
    threading.Timer(0.5, Path("gate").touch).start()
    assert other.answer(run, {"answer": "Ada"})["status"] == "completed"
    assert len(executions("b")) == 1


def test_session_events_reach_every_replica_once_whole_and_in_order(replica, store_url):
    one, other = replica(store_url), replica(store_url)
    streams = [server.stream("/sse?session_id=s") for server in (one, other)]
    texts = ["same", "same", "é\0" * 1_000_000, *map(str, range(100))]
    for text in texts:
        assert one.post("/emit_sse_message", {"session_id": "s", "event": "note", "data": text}).status == 200
    for stream in streams:
        assert [frame.data for frame in stream.take(len(texts))] == texts


def test_a_cancel_reaches_the_replica_that_executes_the_run(replica, store_url):
    one, other = replica(store_url), replica(store_url)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(one.run, GATED)
        wait_until(lambda: executions("b"))
        run = other.get("/runs").json[0]
        assert other.post(f"/runs/{run['id']}/cancel").json["status"] == "cancelled"
        assert waiting.result()["status"] == "cancelled"
    assert [event["type"] for event in one.events(run)].count("error") == 1


def test_appends_from_two_replicas_lose_nothing(replica, store_url):
    servers = replica(store_url), replica(store_url)
    flow = steps(("s", "StoreContent", {"source": "n", "key": "all"}), session_id="s")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: servers[n % 2].run(flow, {"n": n}), range(1, 61)))
    read = steps(("r", "RetrieveContent", {"key": "all", "target": "all"}), session_id="s")
    assert sorted(servers[0].run(read)["outputs"]["all"]) == list(range(1, 61))


def test_a_dead_replicas_run_is_finished_by_another(replica, store_url):
    one, other = replica(store_url), replica(store_url)
    run = held_at_the_gate(one)
    one.kill()
    Path("gate").touch()
    assert other.settled(run)["outputs"]["stored"] == [other.process.pid]
    assert len(executions("a")) == 1
    assert len({key for _, key in executions("b")}) == 1


def test_a_long_step_runs_once_and_a_frozen_owners_late_write_is_refused(replica, postgres):
    with postgres.database() as url:
        one, other = replica(url), replica(url)
        run = held_at_the_gate(one)
        time.sleep(2.2 * LEASE)  # what is tested is that nothing happens meanwhile
        assert len(executions("b")) == 1
        one.process.send_signal(signal.SIGSTOP)
        Path("gate").touch()
        done, events = other.settled(run), other.events(run)
        assert done["outputs"]["stored"] == [other.process.pid]
        one.process.send_signal(signal.SIGCONT)
        read = steps(GATED["flow"][3].values(), session_id=run["session_id"])
        assert one.run(read)["outputs"]["stored"] == [other.process.pid]
        assert one.stop() == 0
        assert other.run(read)["outputs"]["stored"] == [other.process.pid]
        assert (other.settled(run), other.events(run)) == (done, events)


def test_a_database_crash_under_load_loses_nothing_that_was_acknowledged(replica):
    flow = steps(("s", "StoreContent", {"source": "n", "key": "all"}), ("t", "SetValues", {"add": {"n": 1}}))
    numbers, acknowledged, finished = count(1), {}, threading.Event()

    def load(server):
        while not finished.is_set():
            number = next(numbers)
            acknowledged[number] = server.run(flow, {"n": number}, session_id="s", wait=number % 2 == 0)

    with postgres_server.running() as database, ThreadPoolExecutor() as pool:
        servers = replica(database.url()), replica(database.url())
        slow = held_at_the_gate(servers[0])
        callers = [pool.submit(load, server) for server in servers * 2]
        try:
            wait_until(lambda: len(acknowledged) > 40)
            database.stop()
            database.start()
            before = len(acknowledged)
            wait_until(lambda: len(acknowledged) > before + 100)
        finally:
            finished.set()
        for caller in callers:
            caller.result()
        for number, run in acknowledged.items():
            assert servers[1].settled(run)["outputs"]["n"] == number + 1
        read = steps(("r", "RetrieveContent", {"key": "all", "target": "all"}), session_id="s")
        assert sorted(servers[0].run(read)["outputs"]["all"]) == sorted(acknowledged)
        Path("gate").touch()
        assert servers[1].settled(slow)["outputs"]["stored"] == [servers[0].process.pid]


def test_workers_share_the_port_and_a_dead_one_is_replaced(replica, store_url):
    server, seen = replica(store_url, "--workers", 2), set()
    stream, one_step = server.stream("/sse?session_id=s"), steps(("a", "Work", {"name": "a"}))

    def workers_seen():
        seen.add(server.run(one_step)["outputs"]["a"])
        return len(seen)

    wait_until(lambda: workers_seen() == 2)
    for number in range(10):
        server.post("/emit_sse_message", {"session_id": "s", "event": "note", "data": str(number)})
    assert sorted(frame.data for frame in stream.take(10)) == list("0123456789")
    os.kill(min(seen), signal.SIGKILL)
    wait_until(lambda: "Starting another" in server.log)
    wait_until(lambda: workers_seen() == 3)
    assert server.stop() == 0
    assert not any(Path(f"/proc/{pid}").exists() for pid in seen)


@pytest.mark.parametrize(
    ("store", "message"),
    [
        ("none", "Give --store"),
        ("postgresql://me:hunter2-hunter2@127.0.0.1:{port}/db", "Cannot open the store.*refused"),
        ("postgresql://me:hunter2-hunter2%zz@/db", "not like postgresql://"),
    ],
)
def test_workers_that_cannot_start_say_why(store, message):
    done = cli("serve", "--workers", 2, "--port", 0, "--store", store.format(port=free_port()), check=False)
    assert done.returncode == 1
    assert re.search(message, done.stderr)
    assert "hunter2" not in done.stderr
