"""Runs that are dropped from memory and brought back. A new Host on the same store stands for a restart."""

import asyncio
import base64
import contextlib
from urllib.parse import quote

import pytest
from support import steps

from node_engine import ask, emit, load_flow, log, secret, step, storage
from node_engine.api import make_options
from node_engine.core.bridge import here
from node_engine.core.errors import ConflictError, InputError
from node_engine.core.secrets import SHARED
from node_engine.core.values import encode
from node_engine.runs.follow import follow
from node_engine.runs.host import Host


class Service:
    def __init__(self, store):
        self.store, self.components, self.host = store, {}, None

    def component(self, function):
        self.components[function.__name__] = function
        return function

    async def restart(self):
        if self.host:
            await self.host.close(0)
        self.host = Host(self.store, make_options({"components": self.components, "secrets": "ask"}, origin="runs"))
        return self.host

    async def start(self, definition, inputs=None, **options):
        host = self.host or await self.restart()
        return await host.start(host.runner(load_flow(definition, components=self.components), **options), inputs)

    async def answer(self, info, values, request=None):
        return await (await self.restart()).resume(info.id, request, values)

    async def events(self, info, after=0):
        return [pair async for page in follow(self.store, info.id, after, live=False) for pair in page]

    def outputs(self, info):
        assert info.status == "completed", info.error
        return self.store.outputs(self.store.info(info.id))


@pytest.fixture
async def service(store):
    made = Service(store)
    yield made
    if made.host:
        await made.host.close(0)


def question(key, target=None):
    return (key, "AskUser", {"question": f"{key}?", "target": target or key})


def branch(*items):
    return steps(*items)["flow"]


@pytest.mark.parametrize("in_thread", [True, False])
async def test_calls_happen_once_and_each_answer_reaches_its_round(service, in_thread):
    calls = []

    @step
    def draft(number):
        calls.append(number)
        return f"draft {number}"

    def plain(flow, component):
        flow.context["said"] = [(draft(number), ask("Good?")) for number in range(3)]

    async def awaiting(flow, component):
        flow.context["said"] = [(draft(number), await ask("Good?")) for number in range(3)]

    service.components["Rounds"] = plain if in_thread else awaiting
    info = await service.start(steps(("r", "Rounds")))
    for answer in "abc":
        assert info.status == "paused"
        info = await service.answer(info, {"answer": answer})
    assert service.outputs(info)["said"] == [["draft 0", "a"], ["draft 1", "b"], ["draft 2", "c"]]
    assert calls == [0, 1, 2]


async def test_replay_is_silent_and_ids_have_no_gap(service):
    @service.component
    async def chatty(flow, component):
        log("before")
        emit("note", 1)
        await storage.append("notes", "once")
        await ask("Go?")
        log("after")
        flow.context["notes"] = await storage.get("notes")

    info = await service.answer(await service.start(steps(("a", "SetValues"), ("c", "chatty"))), {"answer": "y"})
    events = await service.events(info)
    assert [number for number, _ in events] == list(range(1, len(events) + 1))
    kinds = [event.type for _, event in events]
    assert [kinds.count(kind) for kind in ("start", "nodestart", "input", "message", "log", "end")] == [
        1,
        2,
        1,
        1,
        2,
        1,
    ]
    assert service.outputs(info)["notes"] == ["once"]
    for after in range(len(events) + 1):
        assert await service.events(info, after) == events[after:]


async def test_parallel_questions_answered_in_reverse(service):
    branches = [branch(question(name), ("then", "StoreContent", {"source": name, "key": "order"})) for name in "abc"]
    flow = steps(("p", "Parallel", {"branches": branches}), ("get", "RetrieveContent", {"key": "order"}))
    info = await service.start(flow)
    requests = [each.id for each in info.pending]
    assert len(set(requests)) == 3
    for name, request in reversed(list(zip("abc", requests, strict=True))):
        assert request in [each.id for each in info.pending]
        info = await service.answer(info, {name: name.upper()}, request)
    outputs = service.outputs(info)
    assert ([outputs[name] for name in "abc"], outputs["order"]) == (["A", "B", "C"], ["C", "B", "A"])


async def test_a_bad_answer_changes_nothing(service):
    info = await service.start(steps(("p", "Parallel", {"branches": [branch(question(name)) for name in "ab"]})))
    before, (first, second) = await service.events(info), [each.id for each in info.pending]
    with pytest.raises(ConflictError, match=f"{first}.*{second}"):
        await service.answer(info, {"a": "x"}, "nope")
    with pytest.raises(InputError, match=f"{first}.*{second}"):
        await service.answer(info, {"a": "x"})
    with pytest.raises(InputError, match="a: 5 is not of type 'string'"):
        await service.answer(info, {"a": 5}, first)
    assert await service.events(info) == before


async def test_of_two_answers_one_wins(service):
    info = await service.start(steps(question("q")))
    first, second = service.host, Host(service.store, service.host.options)
    results = await asyncio.gather(
        *(host.resume(info.id, info.pending[0].id, {"q": name}) for host, name in ((first, "a"), (second, "b"))),
        return_exceptions=True,
    )
    assert sorted(isinstance(result, ConflictError) for result in results) == [False, True]
    winner = "b" if isinstance(results[0], ConflictError) else "a"
    assert service.outputs(service.store.info(info.id))["q"] == winner


async def test_a_fork_reuses_what_came_before(service):
    ran = []

    @service.component
    async def work(flow, component):
        ran.append(component.key)
        flow.context[component.key] = flow.context.get("tone", "plain")

    child = branch(("a", "work"), ("b", "work"), question("q"), ("c", "work"))
    first = await service.start(steps(("nest", "InvokeFlow", {"flow_definition": child})))
    first = await service.answer(first, {"q": "one"})
    before = await service.events(first)
    forked = await service.host.fork(first.id, (1, 3), {"tone": "warm"})
    assert (forked.status, forked.parent, ran) == ("paused", first.id, ["a", "b", "c"])
    assert await service.events(first) == before
    assert service.store.prune(float("inf")) == 1
    outputs = service.outputs(await service.answer(forked, {"q": "two"}))
    assert [outputs[key] for key in "abqc"] == ["plain", "plain", "two", "warm"]


async def test_changed_code_stops_with_both_names_and_the_run_is_kept(service):
    @step
    def old_name():
        return 1

    @step
    def new_name():
        return 2

    chosen = [old_name]

    @service.component
    def work(flow, component):
        flow.context["got"] = [chosen[0](), ask("Go?")]

    info = await service.start(steps(("w", "work")))
    chosen[0] = new_name
    info = await service.answer(info, {"answer": "y"})
    assert info.status == service.store.info(info.id).status == "interrupted"
    assert "'old_name'" in info.error
    assert "'new_name'" in info.error
    chosen[0] = old_name
    assert service.outputs(await service.answer(info, None))["got"] == [1, "y"]


async def test_a_secret_is_never_stored_and_is_asked_for_again(service, store):
    key, used = "sk-very/secret+key 123456", []

    @service.component
    async def leak(flow, component):
        value = await secret("API_KEY")
        flow.context["header"] = f"Bearer {value}"
        flow.context["forms"] = {value: [quote(value, safe=""), base64.b64encode(f"me:{value}".encode()).decode()]}
        here("test").chunk(f"the key is {value[:9]}")
        here("test").chunk(f"{value[9:]}.")
        await storage.append("kept", value)

    @service.component
    async def use(flow, component):
        used.append(flow.context["header"])
        raise ValueError(flow.context["header"])

    info = await service.start(steps(("l", "leak"), question("q"), ("u", "use")))
    info = await service.host.resume(info.id, None, {"API_KEY": key})
    info = await service.answer(info, {"q": "[secret API_KEY]"})
    assert [each.keys for each in info.pending] == [["API_KEY"]]
    info = await service.answer(info, {"API_KEY": key})
    assert (info.status, used) == ("failed", [f"Bearer {key}"])
    events = [event for _, event in await service.events(info)]
    assert "".join(event.text for event in events if event.type == "chunk") == "the key is [secret API_KEY]."
    stored = encode([events, store.info(info.id), await store.read_session(info.session_id, "kept")])
    for form in (key[:9], key[9:], quote(key, safe=""), base64.b64encode(f"me:{key}".encode()).decode()[6:-4]):
        assert form.encode() not in stored


async def test_cancel_keeps_the_chunks_and_leaves_no_task(service):
    streamed = asyncio.Event()

    @service.component
    async def talk(flow, component):
        for number in range(5):
            here("test").chunk(str(number))
        streamed.set()
        with contextlib.suppress(Exception):
            await asyncio.sleep(60)

    host, tasks = await service.restart(), asyncio.all_tasks()
    flow = steps(("p", "Parallel", {"branches": [branch(("t", "talk", {"$retries": 2}), ("no", "talk"))]}))
    info = await host.start(host.runner(load_flow(flow, components=service.components)), None, wait=False)
    await streamed.wait()
    assert (await host.cancel(info.id)).status == service.store.info(info.id).status == "cancelled"
    assert [event.type for _, event in await service.events(info)][-6:] == ["chunk"] * 5 + ["error"]
    await asyncio.sleep(0.05)
    assert asyncio.all_tasks() == tasks


async def test_a_paused_run_can_be_cancelled_after_a_restart(service):
    info = await service.start(steps(question("q")))
    assert (await (await service.restart()).cancel(info.id)).status == "cancelled"
    with pytest.raises(ConflictError, match="cancelled"):
        await service.answer(info, {"q": "late"})


async def test_an_idempotency_key_returns_the_first_run(service):
    flow = steps(("s", "StoreContent", {"source": "x"}), context={"x": 1}, session_id="s")
    await service.restart()
    infos = await asyncio.gather(*(service.start(flow, key="once") for _ in range(5)))
    assert {(info.id, info.status) for info in infos} == {(infos[0].id, "completed")}
    assert await service.store.read_session("s", "x") == [1]


async def test_a_step_that_leaves_an_open_file_fails_and_the_run_can_be_read(service, tmp_path):
    @service.component
    def careless(flow, component):
        with (tmp_path / "f").open("w") as file:
            flow.context["a"] = {"b": [{"c": file}]}

    info = await service.start(steps(("oops", "careless")))
    assert info.status == "failed"
    assert "'oops'" in info.error
    assert "context.a.b[0].c is of type TextIOWrapper" in info.error
    assert (await service.events(info))[-1][1].type == "error"


async def test_a_run_that_is_paused_inside_a_called_file_survives_its_edit(service, tmp_path):
    child, call = tmp_path / "child.json", ("InvokeFlow", {"flow_definition": "child.json"})
    child.write_bytes(encode(steps(question("a"), ("old", "SetValues", {"append": {"ran": "old"}}))))
    info = await service.start(steps(("first", *call), ("second", *call), ("third", *call)))
    info = await service.host.resume(info.id, None, {"a": "1"})
    child.write_bytes(encode(steps(("new", "SetValues", {"append": {"ran": "new"}}))))
    assert service.outputs(await service.answer(info, {"a": "2"}))["ran"] == ["old", "old", "new"]


async def test_a_file_that_is_not_a_flow_stays_out_of_the_record(service, tmp_path):
    (tmp_path / "private.json").write_text('{"flow": "the-password"}')
    info = await service.start(steps(("call", "InvokeFlow", {"flow_definition": "private.json"})))
    assert info.status == "failed"
    assert b"the-password" not in encode(await service.events(info))


async def test_a_resumed_step_goes_on_in_the_retry_that_asked(service):
    tries = []

    @service.component
    async def flaky(flow, component):
        tries.append(1)
        if len(tries) == 1:
            raise OSError("only the first time")
        flow.context["answers"] = [await ask("First?"), await ask("Second?")]

    info = await service.start(steps(("a", "flaky", {"$retries": 2, "$backoff": 0})))
    info = await service.answer(await service.answer(info, {"answer": "one"}), {"answer": "two"})
    assert service.outputs(info)["answers"] == ["one", "two"]


async def test_a_secret_in_a_definition_is_asked_for_again_and_its_mask_is_never_used(service):
    used = []

    @service.component
    async def use(flow, component):
        used.append(component.config["key"])

    SHARED.add("MY_KEY", "sk-written-in-the-file")
    info = await service.start(steps(question("q"), ("b", "use", {"key": "sk-written-in-the-file"})))
    SHARED.__init__()  # as in a new process
    info = await service.answer(info, {"q": "go"})
    assert (used, [request.keys for request in info.pending]) == ([], [["MY_KEY"]])
    info = await service.answer(info, {"MY_KEY": "sk-written-in-the-file"})
    assert (info.status, used) == ("completed", ["sk-written-in-the-file"])


async def test_a_fork_refuses_values_that_hold_a_secret(service, store):
    @service.component
    async def needs_key(flow, component):
        await secret("KEY")

    info = await service.start(steps(("a", "needs_key"), question("q")))
    await service.host.resume(info.id, None, {"KEY": "sk-given-by-a-person"})
    with pytest.raises(InputError, match="hold the secret KEY"):
        await service.host.fork(info.id, (2,), {"header": "Bearer sk-given-by-a-person"})
    assert len(store.runs()) == 1


async def test_a_stream_that_starts_past_the_last_id_ends_with_the_run(service, store):
    info = await service.start(steps(question("q")))
    pages = follow(store, info.id, 10_000)
    assert await anext(pages) == []
    await service.host.resume(info.id, None, {"q": "go"})
    async with asyncio.timeout(20):
        assert [event.type async for page in pages for _, event in page][-1] == "end"
