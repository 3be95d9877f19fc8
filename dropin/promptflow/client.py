"""Batches and tests from Python."""

from node_engine.batch.pfclient import PFClient, load_run
from node_engine.compat import load_flow

__all__ = ["PFClient", "load_flow", "load_run"]
