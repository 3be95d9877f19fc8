import asyncio
import gc

import pytest
from support import collect, of_type, steps

from node_engine import ainvoke, ask, call_flow, create_runner, open_run, secret, step
from node_engine.core.errors import ConflictError, FlowError, InputError

ASKING = steps(("q", "AskUser", {"question": "Name?", "target": "name"}))


def kinds(events):
    return [event.type for event in events]


def one_step(component, **options):
    return create_runner(steps(("only", "Only")), components={"Only": component}, **options)


async def test_pause_resume_and_run_again():
    runner = create_runner(ASKING)
    events = collect(runner)
    assert not runner.running()
    assert not await runner.run()
    assert (runner.running(), runner.secret_keys(), runner.input_schema()["required"]) == (False, None, ["name"])
    assert await runner.run({"name": "Ann"})
    assert (runner.outputs["name"], runner.input_schema()) == ("Ann", None)
    expected = "start graphstart nodestart input pause resume answer nodeend output graphend end"
    assert kinds(events) == expected.split()
    first = runner.id
    assert not await runner.run()
    assert runner.id != first


@pytest.mark.parametrize("on", ["input", "pause"])
@pytest.mark.parametrize("style", ["plain", "async", "task"])
async def test_a_listener_can_answer(on, style):
    runner, tasks = create_runner(ASKING), []

    def plain(event):
        runner.run({"name": "Ann"})

    async def awaiting(event):
        await asyncio.sleep(0.01)
        assert await runner.run({"name": "Ann"}) is False

    def task(event):
        tasks.append(asyncio.create_task(runner.run({"name": "Ann"})))

    runner.add_event_listener(on, {"plain": plain, "async": awaiting, "task": task}[style])
    events = collect(runner)
    assert await runner.run()
    assert runner.outputs["name"] == "Ann"
    assert ("pause" in kinds(events)) == ("resume" in kinds(events)) == (on == "pause")


async def test_observers_go_first_and_a_listener_that_raises_harms_nobody(caplog):
    heard = []

    class Observer:
        async def observe(self, event):
            await asyncio.sleep(0)
            heard.append(("observer", event.type))

    runner = create_runner(steps(("a", "SetValues")))
    runner.add_event_listener("nodeend", lambda event: 1 / 0)
    runner.add_event_listener("*", lambda event: heard.append(("listener", event.type)))
    runner.add_observer(Observer())
    assert await runner.run()
    later = ["graphstart", "nodestart", "nodeend", "output", "graphend", "end"]
    assert heard == [("listener", "start"), *((who, kind) for kind in later for who in ("observer", "listener"))]
    assert "ZeroDivisionError" in caplog.text


async def test_async_for_starts_the_run_and_lasts_across_a_pause():
    runner, seen = create_runner(ASKING), []
    async for event in runner:
        seen.append(event.type)
        if event.type == "pause":
            await runner.run({"name": "Ann"})
    assert (seen[0], seen[-1], runner.outputs["name"]) == ("start", "end", "Ann")


async def test_a_flow_that_will_not_load_ends_in_an_error_event():
    runner = create_runner("absent.json")
    events = collect(runner)
    assert await runner.run()
    assert (kinds(events), runner.running()) == (["start", "error"], False)
    assert "absent.json" in events[1].to_dict()["data"]["error"]["error"]["message"]


async def test_calls_under_gather_pause_only_when_nothing_can_progress():
    @step
    async def slow():
        await asyncio.sleep(0.05)
        return "slow"

    async def both(flow, component):
        flow.context["got"] = await asyncio.gather(ask("A?"), slow(), ask("B?"))

    runner = one_step(both)
    events = collect(runner)
    assert not await runner.run()
    assert kinds(events)[-2:] == ["callend", "pause"]
    with pytest.raises(ConflictError, match=runner.pending()[1].id):
        await runner.run({}, request="other")
    assert not await runner.run({"answer": "b"}, request=runner.pending()[1].id)
    assert await runner.run({"answer": "a"})
    assert runner.outputs["got"] == ["a", "slow", "b"]


@pytest.mark.parametrize(
    ("mode", "is_set", "asks"), [("ask", 1, 1), ("fallback", 1, 0), ("fallback", 0, 1), ("env", 1, 0)]
)
async def test_where_secrets_come_from(mode, is_set, asks, monkeypatch):
    if is_set:
        monkeypatch.setenv("THE_KEY", "from-environment")
    runner = one_step(lambda flow, _: flow.context.update(key=secret("THE_KEY")), secrets=mode)
    if not await runner.run():
        assert runner.secret_keys() == ["THE_KEY"]
        await runner.run({"THE_KEY": "typed"})
    assert runner.outputs["key"] == ("typed" if asks else "from-environment")


async def test_a_short_secret_is_masked_only_where_it_is_the_value(store):
    runner = one_step(lambda flow, _: flow.context.update(key=secret("K"), text="x marks the box"), store=store)
    await runner.run()
    await runner.run({"K": "x"})
    outputs = store.outputs(store.info(runner.id))
    assert (outputs["key"], outputs["text"]) == ("[secret K]", "x marks the box")


async def test_questions_pass_up_from_a_flow_that_code_calls():
    runner = one_step(lambda flow, _: flow.context.update(child=call_flow(ASKING)["name"]))
    assert not await runner.run()
    assert await runner.run({"name": "Ann"})
    assert runner.outputs["child"] == "Ann"


@pytest.mark.parametrize("where", ["retry wait", "question", "parked thread", "at once"])
async def test_cancel_gives_one_final_event_and_leaves_no_task(where):
    ended = asyncio.Event()
    loop = asyncio.get_running_loop()

    def work(flow, component):
        try:
            ask("?") if where == "parked thread" else 1 / 0
        finally:
            loop.call_soon_threadsafe(ended.set)

    retried = steps(("w", "Work", {"$retries": 5, "$backoff": 30}))
    tasks, runner = (
        asyncio.all_tasks(),
        create_runner(ASKING if where == "question" else retried, components={"Work": work}),
    )
    events = collect(runner)
    runner.start()
    if where == "retry wait":
        await ended.wait()
    elif where != "at once":
        assert not await runner.settled()
    await runner.cancel()
    if where == "parked thread":
        await ended.wait()
    assert (runner.status, kinds(events)[-1], len(of_type(events, "error"))) == ("cancelled", "error", 1)
    assert "nodeend" not in kinds(events)
    assert asyncio.all_tasks() == tasks


def test_a_misspelt_option_or_event_is_named():
    with pytest.raises(InputError, match="Did you mean 'secrets'"):
        create_runner(ASKING, secret="ask")
    with pytest.raises(InputError, match="Did you mean 'nodestart'"):
        create_runner(ASKING).add_event_listener("node_start", print)


def test_a_program_that_ends_while_its_run_is_paused_leaves_it_resumable(store):
    runner = create_runner(steps(("q", "AskUser", {"question": "Name?"})), store=store)
    events = collect(runner)
    assert asyncio.run(runner.run()) is False
    assert events[-1].type == "pause"
    later = open_run(runner.id, store=store)
    assert asyncio.run(later.run({"answer": "Ada"}))
    assert later.outputs["answer"] == "Ada"


@pytest.mark.filterwarnings("error")
async def test_a_paused_runner_can_simply_be_dropped(store):
    async def call(flow, component):
        flow.context |= await call_flow(steps(("p", "Parallel", {"branches": [ASKING["flow"]]})))

    runner = create_runner(steps(("c", "call")), components={"call": call}, store=store)
    await runner.run()
    name, before = runner.id, store.info(runner.id)
    del runner
    for _ in range(3):
        await asyncio.sleep(0.02)  # for the last timer that holds it, and then for any late write
        gc.collect()
    assert store.info(name) == before
    later = open_run(name, store=store, components={"call": call})
    assert await later.run({"name": "Ada"})
    assert later.outputs["name"] == "Ada"


@pytest.mark.parametrize("use", [bool, str, "Bearer {}".format])
async def test_a_question_that_is_not_awaited_cannot_pass_for_its_answer(use):
    async def refund():
        return use(ask("Refund?", {"type": "boolean"}))

    with pytest.raises(FlowError, match="put `await` before ask"):
        await ainvoke(refund)


async def test_a_question_can_be_made_a_task():
    async def both():
        return {"said": await asyncio.gather(ask("A?"), asyncio.create_task(ask("B?")))}

    runner = create_runner(both)
    await runner.run()
    for request in runner.pending():
        await runner.run({"answer": request.schema["properties"]["answer"]["title"]}, request=request.id)
    assert runner.outputs == {"said": ["A?", "B?"]}


@pytest.mark.parametrize(("given", "approved"), [(False, False), ("no", False), ("Yes", True), ("never", None)])
async def test_text_does_not_pass_for_a_yes(given, approved):
    def refund():
        return {"approved": ask("Refund?", {"type": "boolean"})}

    runner = create_runner(refund)
    await runner.run()
    await runner.run({"answer": given})
    if approved is None:
        assert "must be of type boolean" in str(runner.error)
    else:
        assert runner.outputs["approved"] is approved


async def test_a_type_in_place_of_a_schema_is_named():
    with pytest.raises(FlowError, match="takes a JSON Schema"):
        await ainvoke(lambda: ask("Refund?", bool))
