"""Components for the tests. Each notes what it does in calls.log, and waits for files to appear."""

import asyncio
import os
import signal
import time
from pathlib import Path

from node_engine import ask, emit, idempotency_key, log, request_headers, secret, step
from node_engine.core.bridge import here


def note(text):
    with Path("calls.log").open("a") as file:
        file.write(f"{text}\n")


async def mark(flow, component):
    name = component.config.get("as", component.key)
    note(name)
    flow.context.setdefault("seen", []).append(name)
    log(f"marked {name}")


async def keyed(flow, component):
    note(f"{flow.session_id} {component.key} {idempotency_key()}")
    flow.context.setdefault("seen", []).append(component.key)


def gate(flow, component):
    """A plain function, which blocks its thread."""
    note(f"at {component.key}")
    while not Path(component.key).exists():
        time.sleep(0.01)


def fail(flow, component):
    raise ValueError("the source of this line is private")


def die(flow, component):
    note("dying")
    if not Path("cured").exists():
        os.kill(os.getpid(), signal.SIGKILL)


@step
def think(number):
    note(f"think {number}")
    return f"idea {number}"


def interview(flow, component):
    flow.context["answers"] = [[idea := think(number), ask(f"Is {idea} good?")] for number in range(3)]


async def shout(flow, component):
    flow.context["loud"] = flow.context["text"].upper()


@step
async def double(item):
    note(f"double {item}")
    return item * 2


async def twice_each(flow, component):
    """A map over the context's items."""
    flow.context.setdefault("doubled", []).extend(await asyncio.gather(*map(double, flow.context["items"])))


async def speak(flow, component):
    for number in range(5):
        here("speak").chunk(f"piece {number}")
    await asyncio.Event().wait()


async def flood(flow, component):
    for number in range(component.config["count"]):
        emit("tick", f"{number} " + "x" * component.config["size"])
        if number % 20 == 0:
            await asyncio.sleep(0.002)


async def leak(flow, component):
    key = await secret("API_KEY")
    log(f"using {key}")
    emit("told", key)
    here("leak").chunk(f"it is {key[:9]}")
    here("leak").chunk(f"{key[9:]}, you see")
    flow.context["url"] = f"https://api.example/?key={key}"


async def blurt(flow, component):
    raise ValueError(f"cannot open {flow.context['url']}")


async def headers(flow, component):
    flow.context["headers"] = dict(request_headers())
