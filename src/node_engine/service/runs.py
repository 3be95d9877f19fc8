"""Runs of any kind of flow: start, follow, answer, cancel, fork and export them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from node_engine.client.messages import EVENTS, RUN_HEADER, ForkRun, ResumeRun, Run, RunFilter, RunTree, StartRun
from node_engine.core.errors import InputError
from node_engine.core.flow import Outline
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.inspect import export_stored
from node_engine.runs.follow import follow
from node_engine.runs.restore import parse_path, read_history, stored_flow
from node_engine.runs.view import view
from node_engine.service import sse
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service
from node_engine.service.trees import run_tree
from node_engine.service.wire import reply, scrubbed
from node_engine.store import Store

MAX_KEY = 255

routes = Routes()


class Position(Struct):
    after: Annotated[int, Meta(ge=0, lt=10**18)] = 0
    live: bool = True


async def _show(service: Service, run: str) -> Response:
    """Read back from the store, which holds only what is saved and scrubbed."""
    info, store = await service.host.info(run), service.store
    return reply(view(info, await store.quickly(store.outputs, info)), headers={RUN_HEADER: info.id})


@routes.add("POST", "/runs", gives=Run, headers=("Idempotency-Key",))
async def start_run(call: Call, body: StartRun) -> Response:
    """Start a run, and answer once it pauses or ends.

    With `"wait": false` the answer comes at once. A repeated `Idempotency-Key` gives the first run.
    """
    service, key = call.service, call.headers.get("idempotency-key") or None
    if key and len(key) > MAX_KEY:
        raise InputError(f"An Idempotency-Key may have {MAX_KEY} characters. Use a UUID, or a hash of yours.")
    if key and (info := await service.store.quickly(service.store.by_key, key)):
        if body.wait:
            await service.host.settled(info.id)
        return await _show(service, info.id)
    flow = await service.catalog.get(body.flow) if isinstance(body.flow, str) else service.inline(body.flow)
    options: Values = {"session_id": body.session_id, "headers": call.passed_headers, "first_values": "answer"}
    runner = service.host.runner(flow, key=key, origin="runs", **options)
    return await _show(service, (await service.start(runner, body.inputs, wait=body.wait)).id)


@routes.add("GET", "/runs", gives=list[Run])
async def list_runs(call: Call, query: RunFilter) -> Response:
    """Runs, newest first.

    When there are more, the `Link` header holds the address of the next page.
    """
    store = call.service.store

    def read() -> tuple[list[Values], bool]:
        filters: Values = {name: getattr(query, name) for name in ("before", "status", "flow", "search")}
        found = store.runs(limit=query.limit + 1, session=query.session_id, **filters)
        page = [view(info, store.outputs(info) if query.outputs else None) for info in found[: query.limit]]
        return page, len(found) > query.limit

    page, more = await in_thread(read)
    if not more:
        return reply(page)
    following = call.url.include_query_params(before=page[-1]["id"])
    return reply(page, headers={"Link": f'</runs?{following.query}>; rel="next"'})


@routes.add("GET", "/runs/{run}", gives=Run)
async def get_run(call: Call, run: str) -> Response:
    """One run."""
    return await _show(call.service, run)


@routes.add("GET", "/runs/{run}/events", media=(EVENTS,), headers=("Last-Event-ID",))
async def run_events(call: Call, run: str, query: Position) -> Response:
    """The run's events: the past, then live, until its last.

    They start after the id in `Last-Event-ID` or `after`. With `live=false` the stream ends at the present.
    """
    last = call.headers.get("last-event-id") or str(query.after)
    if not (last.isascii() and last.isdecimal() and len(last) < 19):
        raise InputError(f"Last-Event-ID must be the number from an event's `id:` line, not '{last:.40}'.")
    await call.service.host.info(run)  # an unknown run is a 404, which a stream that has begun cannot give
    return sse.EventStream(_frames(call.service.store, run, int(last), query.live))


async def _frames(store: Store, run: str, after: int, live: bool) -> AsyncGenerator[bytes, None]:
    async with aclosing(follow(store, run, after, live=live)) as pages:
        async for page in pages:
            if page:
                yield b"".join(sse.json_frame(scrubbed(event.to_dict()), number) for number, event in page)


@routes.add("POST", "/runs/{run}/resume", gives=Run)
async def resume_run(call: Call, run: str, body: ResumeRun) -> Response:
    """Answer a pending question, or continue an interrupted run.

    409 if that request is no longer pending, and 422 if the values do not fit its schema.
    """
    await call.service.resume(run, body.request, body.values, wait=body.wait, headers=call.passed_headers)
    return await _show(call.service, run)


@routes.add("POST", "/runs/{run}/cancel", gives=Run)
async def cancel_run(call: Call, run: str) -> Response:
    """Stop a run for good."""
    await call.service.host.cancel(run)
    return await _show(call.service, run)


@routes.add("POST", "/runs/{run}/fork", gives=Run)
async def fork_run(call: Call, run: str, body: ForkRun) -> Response:
    """Start a new run from one node of this one, with changed values. What came before is reused."""
    info = await call.service.fork(run, parse_path(body.path), body.values, wait=body.wait)
    return await _show(call.service, info.id)


@routes.add("GET", "/runs/{run}/tree")
async def get_tree(call: Call, run: str) -> RunTree:
    """What the run has done so far: its nodes, with their logs, calls and inner flows."""
    return await in_thread(run_tree, call.service.store, await call.service.host.info(run))


@routes.add("GET", "/runs/{run}/outline")
async def get_outline(call: Call, run: str) -> Outline:
    """The nodes and edges of the definition that the run began with."""
    service = call.service
    return await in_thread(lambda: stored_flow(*read_history(service.store, run), service.options).outline())


@routes.add("GET", "/runs/{run}/export")
async def export_run(call: Call, run: str) -> Values:
    """The whole run as one document, to inspect or replay elsewhere."""
    return await in_thread(export_stored, call.service.store, run)
