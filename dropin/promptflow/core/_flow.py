"""A private path that public flows import from."""

from node_engine.compat import AsyncFlow, Flow
from node_engine.models.prompty import AsyncPrompty, Prompty

__all__ = ["AsyncFlow", "AsyncPrompty", "Flow", "Prompty"]
