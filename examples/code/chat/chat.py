from collections.abc import Iterator
from pathlib import Path

from node_engine import Prompty


class Chat:
    """Answers questions, and streams each answer."""

    def __init__(self, tone: str = "brief"):
        self.tone = tone
        self.prompty = Prompty.load(Path(__file__).with_name("chat.prompty"))

    def __call__(self, question: str, chat_history: list[dict] | None = None) -> Iterator[str]:
        return self.prompty(tone=self.tone, question=question, chat_history=chat_history or [])
