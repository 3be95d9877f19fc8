"""Step flows: an ordered list of components that share one context."""

from node_engine.flows.steps.flow import StepFlow

load = StepFlow

__all__ = ["StepFlow", "load"]
