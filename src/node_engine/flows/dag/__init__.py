"""DAG flows: Prompt flow's `flow.dag.yaml`."""

from node_engine.flows.dag.flow import DagFlow
from node_engine.flows.dag.graph import outline

load = DagFlow

__all__ = ["DagFlow", "load", "outline"]
