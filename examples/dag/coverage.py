from node_engine import log_metric, tool


@tool
def coverage(found: list[bool]) -> None:
    log_metric("answered", sum(found))
    log_metric("unanswered", len(found) - sum(found))
