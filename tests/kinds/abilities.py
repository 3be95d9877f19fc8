"""The Python behind the flows of test_features.py. It is copied beside them, and every kind calls it."""

import os
from pathlib import Path

import node_engine as engine


@engine.step
def note(message: str) -> str:
    """The side effect that must never repeat."""
    with Path(os.environ["NOTES"]).open("a") as notes:
        print(message, file=notes)
    return message


def get_time(city: str) -> str:
    """The time in a city."""
    return "12:30"


@engine.step
async def act(message: str, job: str):
    match job.split():
        case ["ask"]:
            return await engine.ask("Who?")
        case ["secret"]:
            return await engine.secret("SHOP_KEY")
        case ["store"]:
            await engine.storage.append("said", message)
            return await engine.storage.get("said")
        case ["model"]:
            return await engine.chat(message, max_tokens=8)
        case ["agent"]:
            return (await engine.agent(message, tools=[get_time])).text
        case ["call", flow]:
            return (await engine.call_flow(flow, {"message": message}))["response"]
    return message + os.environ.get("MARK", "!")


async def note_step(flow, component):
    note(flow.context["message"])


async def act_step(flow, component):
    flow.context["response"] = await act(flow.context["message"], component.config["job"])


@engine.handler
async def note_node(message):
    return {"message": note(message)}


@engine.handler
async def act_node(message, job):
    return {"response": await act(message, job)}
