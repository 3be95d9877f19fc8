from promptflow.core import tool


@tool
def recall(question: str, history: list) -> str:
    return " ".join([*(turn["inputs"]["question"] for turn in history), question])
