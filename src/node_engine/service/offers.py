"""What the chat and MCP protocols share: the flows on offer, and their questions in words."""

from node_engine.client.messages import FlowInfo
from node_engine.core.flow import Flow
from node_engine.core.forms import fields_of
from node_engine.core.record import Request, RunInfo
from node_engine.core.values import Values
from node_engine.service.state import Service

SESSION_HEADER = "x-session-id"


async def offered(service: Service, signatures: bool = True) -> list[FlowInfo]:
    """The root's flows that load. A served flow that is no file among them goes by its name."""
    listed, served = await service.catalog.listing(signatures), service.flow
    if served and served.url not in {(service.catalog.root / each.path).as_uri() for each in listed}:
        listed.append(FlowInfo(served.name, served.name, served.kind, served.description, served.signature()))
    return [each for each in listed if not each.error]


async def flow_at(service: Service, path: str) -> Flow:
    return service.flow if service.flow and path == service.flow.name else await service.catalog.get(path)


def wants_message(flow: Flow, request: Request) -> bool:
    """A board that chats in a loop asks for each message as it did for the first."""
    return flow.converses and (chat := flow.signature().chat) is not None and chat.input in fields_of(request)


def label(name: str, field: Values) -> str:
    return str(field.get("title") or field.get("description") or name)


def waiting(info: RunInfo, request: Request) -> str:
    """For a caller who cannot answer. A secret is never taken in a conversation, which would keep it."""
    wanted = "; ".join(label(*each) for each in fields_of(request).items()) or "input"
    return (
        f"Run {info.id} waits for {'the secret' if request.keys else 'a person to answer:'} {wanted}\n"
        f"Give it on the service's page, or with: node-engine run resume {info.id}"
    )
