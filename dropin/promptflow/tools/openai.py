"""An llm node, called from Python."""

from node_engine.compat import ModelClient as OpenAI
from node_engine.compat import chat, completion

__all__ = ["OpenAI", "chat", "completion"]
