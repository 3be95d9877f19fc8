from types import SimpleNamespace

import pytest
from aiohttp import web

from node_engine.api import make_options
from node_engine.runs.host import Host


@pytest.fixture
async def site():
    """Starts servers on loopback. `pages` maps a path to a JSON value or a handler; `seen` lists the requests."""
    started = []

    async def start(pages):
        async def answer(request):
            seen.append(request.path_qs)
            page = pages[request.path]
            return await page(request) if callable(page) else web.json_response(page)

        seen, server = [], web.ServerRunner(web.Server(answer))
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", 0).start()
        started.append(server)
        host = f"127.0.0.1:{server.addresses[0][1]}"
        return SimpleNamespace(host=host, url=f"http://{host}", seen=seen)

    yield start
    for server in started:
        await server.cleanup()


@pytest.fixture
async def restart(store):
    """Each call gives a new Host on the same store, and lets go of the last: all that was in memory is lost."""
    hosts = []

    async def again(**options):
        if hosts:
            await hosts[-1].close(0)
        hosts.append(Host(store, make_options({}, origin="runs", **options)))
        return hosts[-1]

    yield again
    if hosts:
        await hosts[-1].close(0)
