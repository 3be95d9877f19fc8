from node_engine import tool

NOTES = {
    "open": "The shop opens at 9 in the morning.",
    "return": "Anything can be returned within 30 days.",
}


@tool
def look_up(question: str) -> dict:
    note = next((text for word, text in NOTES.items() if word in question.casefold()), None)
    return {"found": note is not None, "note": note}
