"""The components and Python flows of these tests. A gate opens when a file of its name appears."""

import asyncio
from pathlib import Path

from node_engine import ask, emit, log, secret, trace


async def opened(gate):
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.02)


async def wait(flow, component):
    log("At the gate.", "warning")
    emit("progress", {"percent": 50})
    await opened(flow.context["gate"])


async def sign(flow, component):
    flow.context["length"] = len(await secret("SIGNING_KEY"))


async def talk(question: str, chat_history: list | None = None, gate: str = ""):
    """Repeats what it is told."""
    if question == "fail":
        raise ValueError("No such luck.")
    if question == "key":
        question = f"The key has {len(await secret('CHAT_KEY'))} letters."
    if question == "order":
        question = f"One {await ask('Which size?')}."

    async def pieces():
        yield f"**Turn {len(chat_history or ()) // 2 + 1}**\n\n"
        await opened(gate)
        yield question

    return pieces()


class Greeter:
    def __init__(self, greeting: str):
        self.greeting = greeting

    def __call__(self, name: str = "nobody", mark: str = "."):
        return f"{self.greeting}, {name}{mark}"


@trace
def measure(text):
    return len(text)


class Scorer:
    def __init__(self, bonus: int = 0):
        self.bonus = bonus

    async def __call__(self, text: str, gate: str = ""):
        await opened(gate)
        if text == "broken":
            raise ValueError("This row is broken.")
        return {"size": measure(text) + self.bonus * text.startswith("b"), "echo": text}

    def __aggregate__(self, rows):
        return {"largest": max(row["size"] for row in rows)}
