"""The embedding tool, called from Python."""

from node_engine.compat import embedding

__all__ = ["embedding"]
