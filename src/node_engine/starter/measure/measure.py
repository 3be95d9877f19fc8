from statistics import fmean
from typing import TypedDict


class Result(TypedDict):
    words: int
    too_long: bool


class Measure:
    """Counts the words of a text."""

    def __init__(self, limit: int = 8) -> None:
        self.limit = limit

    def __call__(self, text: str) -> Result:
        words = len(text.split())
        return {"words": words, "too_long": words > self.limit}

    def __aggregate__(self, results: list[Result]) -> dict[str, float]:
        """A batch's metrics, from the results of its lines."""
        return {"mean_words": fmean(result["words"] for result in results)}
