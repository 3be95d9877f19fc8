"""Images that a flow's own code makes."""

from node_engine.compat import Image

__all__ = ["Image"]
