"""A component can be a plain function, sync or async."""

from node_engine import log, now


async def add_message(flow, component):
    """Appends a chat message to `context.messages`."""
    sender, content = component.config["sender"], component.config["content"]
    timestamp = int(await now())
    flow.context.setdefault("messages", []).append({"sender": sender, "timestamp": timestamp, "content": content})
    log(f"{sender}: {content}", "debug")
