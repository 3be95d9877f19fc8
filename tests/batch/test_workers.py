"""How many lines run at once, and what happens when a line, a worker or the command dies."""

import json
import os
import pty
import signal
import subprocess
from collections import Counter

import psutil
import pytest
from support import BIN, cli, wait_until


def create(flow, data, *more):
    return "run", "create", "--flow", f"flow:{flow}", "--data", data, "--name", "a", *more


def errors(batches, batch):
    return {line.line: line.error["message"] for line in batches.lines(batch, failed=True)}


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("options", "most"), [({}, 32), ({"concurrency": 5}, 5)])
def test_waiting_lines_run_many_at_once_with_an_instance_and_a_thread_each(folder, batches, options, most):
    folder.code("""
        class Meet:
            def __init__(self, most: int):
                self.most, self.thread, self.busy = most, threading.get_ident(), False

            def __call__(self, n: int):
                assert self.thread == threading.get_ident() and not self.busy
                self.busy = True
                note("events", 1)
                while len(noted("events")) < self.most:
                    time.sleep(0.1)
                note("events", -1)
                self.busy = False
    """)
    batch = batches.run("flow:Meet", folder.rows(3 * most), init={"most": most}, timeout=60, **options)
    events = list(map(int, folder.noted("events")))
    assert batch.error is None and max(sum(events[:end]) for end in range(len(events))) == most


def test_a_slow_init_is_not_repeated_for_a_few_short_lines(folder, batches):
    folder.code("""
        class Heavy:
            def __init__(self):
                note("built", 1)
                time.sleep(2)

            def __call__(self, n: int):
                time.sleep(0.01)
    """)
    assert batches.run("flow:Heavy", folder.rows(5)).error is None and len(folder.noted("built")) == 1


@pytest.mark.parametrize(("kind", "options"), [("async def", {}), ("def", {"one_per_process": True})])
def test_lines_that_cannot_share_a_process_get_one_each(folder, batches, kind, options):
    folder.code(f"""
        {kind} block(n: int):
            note("pids", os.getpid())
            until(lambda: len(set(noted("pids"))) >= 4)
    """)
    assert batches.run("flow:block", folder.rows(8), **options).error is None


def test_an_init_that_works_only_once_still_runs_the_batch(folder, batches, capfd):
    folder.code("""
        class Only:
            def __init__(self):
                note("tried", 1)
                os.mkdir(HERE / "taken")

            def __call__(self, n: int):
                until(lambda: len(noted("tried")) > 1)
    """)
    batch = batches.run("flow:Only", folder.rows(6))
    assert (batch.error, batch.done) == (None, 6) and "Going on with fewer" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("def", "os._exit(3)", "exit code 3"),
        ("def", "os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        ("def", "sys.exit(2)", "SystemExit"),
        ("def", "raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("async def", "raise asyncio.CancelledError", "cancelled"),
        ("def", "return {1, 2}, object()", "JSON"),
        ("def", "input()", "EOFError"),
    ],
)
def test_a_line_that_misbehaves_fails_alone(folder, batches, kind, fault, message):
    folder.code(f"""
        {kind} f(n: int):
            {"await asyncio" if kind == "async def" else "time"}.sleep(0.05)
            if n == 11:
                {fault}
            return n
    """)
    batch = batches.run("flow:f", folder.rows(30))
    assert batch.done == 30 and list(found := errors(batches, batch)) == [11] and message in found[11]


@pytest.mark.parametrize(
    ("kind", "hang"),
    [
        ("def", "threading.Event().wait()"),
        ("async def", "await asyncio.Event().wait()"),
        ("async def", "time.sleep(1000)"),
    ],
)
def test_a_line_that_hangs_fails_alone_and_leaves_no_process(folder, batches, kind, hang):
    folder.code(f"""
        {kind} f(n: int):
            note("pids", os.getpid())
            {"await asyncio" if kind == "async def" else "time"}.sleep(0.02)
            if n == 5:
                {hang}
    """)
    batch = batches.run("flow:f", folder.rows(20), timeout=1.5)
    assert batch.done == 20 and list(found := errors(batches, batch)) == [5] and "timed out after 1.5" in found[5]
    assert batches.trace(batch, 5)["timeline"][-1][0] == "error"
    wait_until(lambda: all(map(has_ended, folder.noted("pids"))))


def test_a_worker_killed_from_outside_fails_no_line(folder, batches):
    folder.code("""
        def f(n: int):
            if n == 3 and not noted("killed"):
                note("killed", 1)
                os.kill(os.getpid(), signal.SIGKILL)
            return n
    """)
    batch = batches.run("flow:f", folder.rows(500))
    assert batch.error is None and [line.outputs["output"] for line in batches.lines(batch)] == list(range(500))


def test_a_flow_that_dies_as_it_loads_is_an_error(folder):
    folder.code("os._exit(7)")
    assert "exit code 7" in cli(*create("f", folder.rows(1)), check=False).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_stop_a_resume_repeats_no_finished_line(folder, batches, stop):
    folder.code("""
        def f(n: int):
            note("pids", os.getpid())
            until(lambda: n < 10 or noted("open"))
            note("ran", n)
    """)
    command = folder.start(*create("f", folder.rows(60)))
    wait_until(lambda: (found := batches.list()) and found[0].done == 10)
    assert "still running" in cli("run", "create", "--resume-from", "a", check=False).stderr
    command.send_signal(stop)
    assert command.wait() and batches.get("a").status == "Canceled"
    if stop != signal.SIGKILL:
        assert json.loads(command.stdout.read())["lines"]["done"] == 10
    wait_until(lambda: all(map(has_ended, set(folder.noted("pids")))))

    folder.write("open", "yes")
    assert json.loads(cli("run", "create", "--resume-from", "a").stdout)["lines"]["copied"] == 10
    assert Counter(folder.noted("ran")) == Counter(map(str, range(60)))


def test_prints_and_logs_appear_while_the_batch_runs(folder, batches):
    folder.code("""
        import node_engine

        def f(n: int):
            print("printed", n, end="")
            print("\\x1b]0;title\\x07")
            node_engine.log(f"logged {n}", "warning")
            while not noted("open"):
                time.sleep(0.1)
    """)
    command = folder.start(*create("f", folder.rows(20)))
    wanted = {f"[line {n}] printed {n}\ufffd]0;title\ufffd" for n in range(20)}
    wanted |= {f"[line {n}] warning: logged {n}" for n in range(20)}
    wait_until(lambda: wanted <= set(folder.noted("stderr")))
    follower = folder.start("run", "stream", "a")
    wait_until(lambda: folder.noted("stderr").count("[line 19] warning: logged 19") == 2)

    folder.write("open", "yes")
    assert json.loads(command.stdout.read())["status"] == json.loads(follower.stdout.read())["status"] == "Completed"


def test_a_terminal_shows_a_bar(folder):
    folder.code("def f(n: int): until(lambda: n < 3 or noted('open')); assert n")
    ours, its = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, b""
    command = [BIN / "node-engine", *create("f", folder.rows(5))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=its, env=env), os.fdopen(ours, "rb", 0) as screen:
        while b"3/5 lines" not in shown:
            shown += screen.read(4096)
        folder.write("open", "yes")
    os.close(its)
    assert b"/s, " in shown and b" left, 1 failed, 0 tokens" in shown


def test_a_client_of_the_users_own_that_gives_up_on_429_slows_the_batch(folder, batches, capfd):
    folder.code("""
        from types import SimpleNamespace

        class RateLimitError(Exception):
            response = SimpleNamespace(status_code=429, headers={"Retry-After": "0.2"})

        def f(n: int):
            if n % 10 == 0 and str(n) not in noted("refused"):
                note("refused", n)
                raise RateLimitError
    """)
    batch = batches.run("flow:f", folder.rows(30))
    assert (batch.error, batch.done) == (None, 30)
    assert capfd.readouterr().err.count("Rate limited: the line will run again in 0.2 s") == 3


@pytest.mark.parametrize("part", ["line.Line.result", "gauge.Gauge.read"])
def test_a_fault_of_the_engine_in_a_worker_fails_the_line_at_once(folder, batches, part):
    folder.code(f"""
        from node_engine.batch import gauge, line

        def flow(n: int):
            {part} = None
            time.sleep(0.5)
    """)
    batch = batches.run("flow:flow", folder.rows(1), timeout=60)
    assert "ended its worker process" in errors(batches, batch)[0] and batch.seconds < 30
