"""What the random flows are made of. It is copied beside them, and every kind calls it."""

import os
import signal
from pathlib import Path

from node_engine import ask, call_flow, idempotency_key, step, storage
from node_engine.core.scope import current


class Fuse:
    """Kills this process at its nth moment. There is one around each write, and inside each piece of work."""

    @staticmethod
    def moment():
        left = int(os.environ.get("FUSE", "-1"))
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        os.environ["FUSE"] = str(left - 1)


@step
async def work(value):
    with Path("work.log").open("a") as log:
        print("-".join(map(str, current.get().path)), idempotency_key(), file=log)
    Fuse.moment()
    return f"{value}w"


async def operate(op: str, value: str, argument: str = "") -> str:
    match op:
        case "work":
            return await work(value)
        case "ask":
            return value + await ask(f"{len(value)}?")
        case "store":
            await storage.append("notes", value)
            return f"{value}s"
        case "call":
            return (await call_flow(argument, {"value": value}))["value"]
    return f"({value}|{argument})"


class Operate:
    async def execute(self, flow, component):
        given = flow.context | component.config
        flow.context[given.get("into", "value")] = await operate(given["op"], given["value"], given.get("argument"))
