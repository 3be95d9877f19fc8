from dataclasses import dataclass
from statistics import mean


@dataclass
class Grade:
    correct: bool
    concise: bool


class Judge:
    """Grades answers against the truth."""

    def __init__(self, max_words: int = 30):
        self.max_words = max_words

    def __call__(self, answer: str, truth: str) -> Grade:
        return Grade(truth.casefold() in answer.casefold(), len(answer.split()) <= self.max_words)

    def __aggregate__(self, grades: list[Grade]) -> dict[str, float]:
        if not grades:
            return {}
        return {"accuracy": mean(float(g.correct) for g in grades), "concise": mean(float(g.concise) for g in grades)}
