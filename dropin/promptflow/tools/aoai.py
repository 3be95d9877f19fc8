"""An llm node on Azure, called from Python."""

from node_engine.compat import ModelClient as AzureOpenAI
from node_engine.compat import chat, completion

__all__ = ["AzureOpenAI", "chat", "completion"]
