"""What `PFClient` takes and gives."""

from node_engine.batch.pfclient import Run
from node_engine.compat import FlowContext
from promptflow import connections
from promptflow.connections import *  # noqa: F403

__all__ = ["FlowContext", "Run"]
__all__ += connections.__all__
