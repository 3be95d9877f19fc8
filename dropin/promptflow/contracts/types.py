"""Annotations for text."""

from node_engine.compat import Text as FilePath
from node_engine.compat import Text as PromptTemplate
from node_engine.compat import Text as Secret

__all__ = ["FilePath", "PromptTemplate", "Secret"]
