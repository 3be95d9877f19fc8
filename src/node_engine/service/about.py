"""What the service says of itself."""

import platform

from node_engine import __version__
from node_engine.client.messages import Health
from node_engine.core.values import Values
from node_engine.service.openapi import describe
from node_engine.service.routing import Call, Routes

routes = Routes()


@routes.add("GET", "/health", public=True)
async def health(call: Call) -> Health:
    """Whether the service is up."""
    return Health("Healthy", __version__)


@routes.add("GET", "/version")
async def version(call: Call) -> Health:
    """The versions of Node Engine and Python."""
    return Health("Healthy", __version__, {"python": platform.python_version()})


@routes.add("GET", "/openapi.json")
async def openapi(call: Call) -> Values:
    """This description."""
    return describe(call.scope["endpoints"])
