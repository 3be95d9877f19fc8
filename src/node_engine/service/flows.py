"""The flows under the root."""

from msgspec import Struct

from node_engine.client.messages import FlowInfo
from node_engine.service.routing import Call, Routes

routes = Routes()


class Listing(Struct):
    signatures: bool = True


@routes.add("GET", "/flows")
async def list_flows(call: Call, query: Listing) -> list[FlowInfo]:
    """The flows in the root and all its subfolders.

    The signature of a code or DAG flow needs its Python imported. With `signatures=false`, nothing is loaded.
    """
    return await call.service.catalog.listing(query.signatures)


@routes.add("GET", "/flows/{path:path}")
async def get_flow(call: Call, path: str) -> FlowInfo:
    """One flow's signature and outline."""
    flow = await call.service.catalog.get(path)
    return FlowInfo(path, flow.name, flow.kind, flow.description, flow.signature(), flow.outline())
