"""Showing functions in a run."""

from node_engine.compat import ThreadPoolExecutorWithContext, start_trace
from node_engine.decorators import trace

__all__ = ["ThreadPoolExecutorWithContext", "start_trace", "trace"]
