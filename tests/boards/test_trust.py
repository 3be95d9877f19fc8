"""A board from the web, or from a caller, gets only what the operator allows."""

import os
from pathlib import Path

import pytest
from aiohttp import web
from boards_support import OUT, asks, board, node, save, single

from node_engine import EngineError, ainvoke, create_runner, load_flow
from node_engine.api import make_options
from node_engine.core.runner import Runner
from node_engine.flows.load import load
from node_engine.models.connections import guard

KEY = "the-operators-own-key"
READS_KEY = single("secrets", keys=["SOME_KEY"])
CALLS_GIVEN = board(node("in", "input"), node("go", "invoke"), OUT, "in.flow>go.$board", "go.*>out")


@pytest.fixture(autouse=True)
def key(isolated):
    os.environ["SOME_KEY"] = KEY
    Path("root").mkdir()


def redirect(url):
    async def answer(request):
        raise web.HTTPFound(url)

    return answer


async def served(flow, values, **settings):
    """As the service runs one of the operator's own boards."""
    runner = Runner(load_flow(flow), make_options({"root": "root"} | settings, remote=True))
    await runner.run(values)
    return runner


@pytest.mark.parametrize("mode", ["env", "fallback"])
async def test_a_board_from_the_web_is_not_given_the_environment(site, mode):
    save("root/helper.json", READS_KEY)
    through_a_file = single("invoke", path=Path("root/helper.json").absolute().as_uri())
    server = await site({"/direct.json": READS_KEY, "/indirect.json": through_a_file})
    assert await ainvoke(READS_KEY, secrets=mode) == {"SOME_KEY": KEY}
    for name in ("direct", "indirect"):
        runner = create_runner(single(f"{server.url}/{name}.json"), secrets=mode, root="root")
        assert not await runner.run()
        assert runner.secret_keys() == ["SOME_KEY"]


async def test_it_reads_no_file_outside_the_root_and_runs_no_code(site):
    outside = Path(save("outside.json", single("passthrough", private=1)))
    Path("root/link.json").symlink_to(outside)
    for reference in (
        outside.as_uri(),
        Path("root/link.json").absolute().as_uri(),
        "os:getcwd",
        {"entry": "os:getcwd"},
    ):
        server = await site({"/b.json": single("invoke", {"$board": reference})})
        with pytest.raises(EngineError, match=r"outside the root|names Python code"):
            await ainvoke(f"{server.url}/b.json", root="root")


async def test_it_reaches_only_allowed_hosts_also_through_redirects(site):
    private = await site({"/": single("passthrough", private=1), "/invoke": {}})
    public = await site({"/hop": redirect(private.url), "/ok": {"fine": True}})
    attempts = [
        single("fetch", url=private.url),
        single("fetch", url=f"{public.url}/hop"),
        single("service", {"$service": private.url}),
        single("invoke", path=private.url),
        single("invoke", path=f"{public.url}/hop"),
        single(private.url),
        single(
            "invoke", board=single("passthrough") | {"url": private.url, "args": {}, "nodes": [node("it", private.url)]}
        ),
    ]
    pages = {f"/{number}.json": each for number, each in enumerate(attempts)}
    home = await site(
        pages | {"/a.json": single("invoke", path="b.json"), "/b.json": single("fetch", url=f"{public.url}/ok")}
    )
    for path in pages:
        with pytest.raises(EngineError, match=f"may not reach {private.host}"):
            await ainvoke(home.url + path, allowed_hosts=[public.host])
    assert private.seen == []
    assert (await ainvoke(f"{home.url}/a.json", allowed_hosts=[public.host]))["response"] == {"fine": True}


async def test_it_cannot_take_a_secret_from_the_boards_above_it(site):
    server = await site({"/b.json": board(asks("in", "topic", "token"), OUT, "in.*>out")})
    call = node("go", "invoke", {"$board": single(f"{server.url}/b.json")}, topic="tea")
    runner = create_runner(board(node("key", "secrets", keys=["SOME_KEY"]), call, "key.SOME_KEY>go.token"))
    assert not await runner.run()
    assert list(runner.input_schema()["properties"]) == ["token"]


async def test_a_board_passed_in_a_request_is_untrusted_even_if_it_poses_as_the_operators():
    path = save("root/top.json", CALLS_GIVEN | {"graphs": {"f": single("passthrough")}})
    for flow in (READS_KEY, READS_KEY | {"url": Path(path).as_uri() + "#f", "args": {}}):
        assert (await served(path, {"flow": flow})).secret_keys() == ["SOME_KEY"]


@pytest.mark.parametrize("reference", ["#f", "helper.json", READS_KEY])
async def test_a_served_board_still_trusts_what_it_curries(reference):
    save("root/helper.json", READS_KEY)
    nodes = node("bind", "curry", {"$board": reference}), node("each", "map", list=[1]), OUT
    path = save("root/top.json", board(*nodes, "bind.board>each", "each.list>out", graphs={"f": READS_KEY}))
    assert (await served(path, None)).outputs == {"list": [{"SOME_KEY": KEY}]}


async def test_a_caller_cannot_steer_a_served_board_to_another_host_or_secret(site):
    named, other = await site({"/search": []}), await site({"/": []})
    nodes = node("in", "input"), node("url", "urlTemplate", template=named.url + "/search{?q}"), node("get", "fetch")
    search = board(*nodes, OUT, "in.q>url", "url.url>get", "in.url>get", "get.status>out")
    assert (await served(search, {"q": "a b"})).outputs == {"status": 200}
    assert "may not reach" in str((await served(search, {"url": other.url})).error)
    assert (named.seen, other.seen) == (["/search?q=a%20b"], [])
    chosen = board(node("in", "input"), node("key", "secrets"), OUT, "in.keys>key", "key.*>out")
    assert "may not choose" in str((await served(chosen, {"keys": ["SOME_KEY"]})).error)


@pytest.mark.parametrize("passed_in", [False, True])
async def test_a_resumed_board_is_not_given_the_operators_key(restart, store, passed_in):
    guard(KEY, "SOME_KEY")  # as a call to a model does
    backwards = node("js", "runJavascript", code="({SOME_KEY}) => [...SOME_KEY].reverse().join('')")
    nodes = node("key", "secrets", keys=["SOME_KEY"]), asks("wait", "go"), backwards, OUT
    sent = board(*nodes, "key>wait", "key.SOME_KEY>js", "wait.go>js", "js.result>out")
    host = await restart(remote=True)
    flow = load_flow(CALLS_GIVEN) if passed_in else await load(sent, host.options, trusted=False)
    info = await host.start(host.runner(flow), {"flow": sent} if passed_in else None)
    info = await host.resume(info.id, None, {"SOME_KEY": "the-callers-key"})
    host = await restart()
    info = await host.resume(info.id, None, {"go": "on"})
    assert [request.keys for request in info.pending] == [["SOME_KEY"]]
    info = await host.resume(info.id, None, {"SOME_KEY": "the-callers-key"})
    assert store.outputs(store.info(info.id)) == {"result": "the-callers-key"[::-1]}
