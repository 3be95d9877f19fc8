"""A run's events as a tree, a run as one file, and a flow as a picture."""

from node_engine.inspect.exports import export_stored
from node_engine.inspect.inspector import InspectedRun, Inspector
from node_engine.inspect.mermaid import mermaid

__all__ = ["InspectedRun", "Inspector", "export_stored", "mermaid"]
