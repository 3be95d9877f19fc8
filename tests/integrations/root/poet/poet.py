import asyncio
from pathlib import Path

from node_engine import secret


async def poet(question: str, chat_history: list = ()):
    """Says each word back, one at a time."""
    yield f"turn {len(chat_history) // 2 + 1}:"
    for word in question.split():
        if word == "BREAK":
            raise RuntimeError("out of ink")
        if word.startswith("WAIT="):
            while not Path(word[5:]).exists():
                await asyncio.sleep(0.01)
        elif word == "KEY":
            key = await secret("SHOP_KEY")
            yield f" {key[:6]}"
            yield key[6:]
        else:
            yield f" {word}"
