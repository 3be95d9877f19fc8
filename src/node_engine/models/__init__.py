"""Chat and embedding models, the connections that reach them, prompt templates and agents."""

from node_engine.models.api import chat as chat
from node_engine.models.api import embed as embed
from node_engine.models.endpoints import ModelError as ModelError
