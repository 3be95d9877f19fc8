"""A client for a running service. `messages` holds the shapes that both sides agree on."""

from node_engine.client.blocking import Client
from node_engine.client.calls import AsyncClient, ServiceError
from node_engine.client.streams import Stream

__all__ = ["AsyncClient", "Client", "ServiceError", "Stream"]
