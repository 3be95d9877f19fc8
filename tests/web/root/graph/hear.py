from node_engine import tool


@tool
def hear(text: str) -> str:
    return f"Heard {text}"
