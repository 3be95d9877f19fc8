import pytest
from aiohttp import web
from boards_support import OUT, board, finish, node, outputs, single

from node_engine import FlowError, Inspector, ainvoke, create_runner, replay
from node_engine.core.threads import in_thread


async def echo(request):
    return web.json_response({"type": request.headers.get("Content-Type"), "body": await request.text()})


def page(body, content_type, status=200):
    async def answer(request):
        return web.Response(body=body, status=status, headers={"Content-Type": content_type})

    return answer


async def test_fetch_sends_a_body_as_it_is_and_reads_by_content_type(site):
    server = await site({"/echo": echo, "/text": page("é".encode(), "text/plain")})
    result = await outputs("fetch", url=f"{server.url}/echo", method="POST", body={"a": [1.0]})
    assert result["response"] == {"type": None, "body": '{"a":[1]}'}
    assert (result["status"], result["statusText"]) == (200, "OK")
    assert result["contentType"] == result["responseHeaders"]["content-type"] == "application/json; charset=utf-8"
    raw = await outputs(
        "fetch", url=f"{server.url}/echo", method="PUT", body="a", headers={"Content-Type": "x/y"}, raw=True
    )
    assert raw["response"] == '{"type": "x/y", "body": "a"}'
    assert (await outputs("fetch", url=f"{server.url}/text"))["response"] == "é"
    with pytest.raises(FlowError, match="GET"):
        await outputs("fetch", url=server.url, body="a")


async def test_a_refusal_keeps_its_status_and_body(site):
    server = await site({"/": page(b"<p>Busy", "text/html", 503)})
    runner, events = await finish(single("fetch", url=server.url))
    assert runner.error.record["error"] == {"type": "HttpError", "message": "<p>Busy", "status": 503}
    assert next(event for event in events if event.type == "nodeend").outputs["status"] == 503


async def test_a_fetched_blob_can_be_posted_in_a_form(site):
    async def upload(request):
        form = await request.post()
        return web.json_response([form["note"], form["file"].content_type, list(form["file"].file.read())])

    server = await site({"/image": page(b"\x89\x00", "image/png"), "/upload": upload})
    form = {"Content-Type": "multipart/form-data"}
    flow = board(
        node("get", "fetch", url=f"{server.url}/image"),
        node("form", "append", accumulator={"note": "hi"}),
        node("post", "fetch", url=f"{server.url}/upload", method="POST", headers=form),
        OUT,
        *("get.response>form.file", "form.accumulator>post.body", "post.response>out"),
    )
    assert await ainvoke(flow) == {"response": ["hi", "image/png", [0x89, 0]]}


async def test_server_sent_events_and_services(site):
    events = page(b'data: {"a": 1}\r\n\r\n: note\n\ndata: text\n\ndata: [DONE]\n\n', "text/event-stream")
    server = await site({"/events": events, "/invoke": echo})
    assert await outputs("fetch", url=f"{server.url}/events", stream=True) == {"stream": [{"a": 1}, "text"]}
    assert (await outputs("service", {"$service": f"{server.url}/"}, n=1))["body"] == '{"n":1}'


async def test_a_replay_makes_no_request_and_notices_an_edit(site):
    server = await site({"/": {"n": 1}})

    def flow(expression):
        nodes = node("in", "input"), node("get", "fetch", url=server.url), node("add", "jsonata", expression=expression)
        return board(*nodes, OUT, "in.by>add", "get.response>add", "add.result>out")

    runner, inspector = create_runner(flow("response.n + by")), Inspector()
    runner.add_observer(inspector)
    assert [await runner.run(), await runner.run({"by": 2})] == [False, True]
    recording = inspector.runs()[0].serialize()
    assert await in_thread(replay, recording) == {"result": 3}
    with pytest.raises(AssertionError, match=r"outputs\.result"):
        await in_thread(replay, recording, flow("response.n - by"))
    assert len(server.seen) == 1


async def test_a_proxy_is_used_except_for_loopback(site, monkeypatch):
    proxy, direct = await site({"/": page(b"by proxy", "text/plain")}), await site({"/": page(b"direct", "text/plain")})
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    assert (await outputs("fetch", url="http://flows.invalid/"))["response"] == "by proxy"
    assert (await outputs("fetch", url=direct.url))["response"] == "direct"


async def test_ten_redirects_are_followed_and_no_more(site):
    async def hop(request):
        if left := int(request.query["left"]):
            raise web.HTTPFound(f"/?left={left - 1}")
        return web.Response(text="here")

    server = await site({"/": hop})
    assert (await outputs("fetch", url=f"{server.url}/?left=10"))["response"] == "here"
    with pytest.raises(FlowError, match="more than 10 redirects"):
        await outputs("fetch", url=f"{server.url}/?left=11")
