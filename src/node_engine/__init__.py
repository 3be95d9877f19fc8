"""Node Engine: four ways to write an LLM flow, and one way to run it."""

from typing import TYPE_CHECKING

from node_engine.lazy import lazy_names

if TYPE_CHECKING:
    from node_engine.api import ainvoke as ainvoke
    from node_engine.api import create_runner as create_runner
    from node_engine.api import invoke as invoke
    from node_engine.api import load_flow as load_flow
    from node_engine.batch import Batches as Batches
    from node_engine.client import AsyncClient as AsyncClient
    from node_engine.client import Client as Client
    from node_engine.components.contract import Component as Component
    from node_engine.components.contract import FlowComponent as FlowComponent
    from node_engine.components.contract import FlowDefinition as FlowDefinition
    from node_engine.context import ask as ask
    from node_engine.context import call_flow as call_flow
    from node_engine.context import emit as emit
    from node_engine.context import idempotency_key as idempotency_key
    from node_engine.context import log as log
    from node_engine.context import now as now
    from node_engine.context import request_headers as request_headers
    from node_engine.context import secret as secret
    from node_engine.context import storage as storage
    from node_engine.core.errors import EngineError as EngineError
    from node_engine.core.errors import FlowError as FlowError
    from node_engine.core.flow import Flow as Flow
    from node_engine.core.options import Limits as Limits
    from node_engine.core.runner import Runner as Runner
    from node_engine.decorators import step as step
    from node_engine.decorators import trace as trace
    from node_engine.flows.boards import handler as handler
    from node_engine.flows.common.metrics import log_metric as log_metric
    from node_engine.flows.common.tools import tool as tool
    from node_engine.inspect import Inspector as Inspector
    from node_engine.models import ModelError as ModelError
    from node_engine.models import chat as chat
    from node_engine.models import embed as embed
    from node_engine.models.agents import agent as agent
    from node_engine.models.mcp_tools import McpServer as McpServer
    from node_engine.models.prompty import AsyncPrompty as AsyncPrompty
    from node_engine.models.prompty import Prompty as Prompty
    from node_engine.models.tools import Tool as Tool
    from node_engine.runs.replay import replay as replay
    from node_engine.runs.restore import open_run as open_run
    from node_engine.trying import try_component as try_component

__version__ = "0.1.0"

# Each name is imported on first use, so that a program pays only for what it needs.
_HOMES = {
    "api": "ainvoke create_runner invoke load_flow",
    "components.contract": "Component FlowComponent FlowDefinition",
    "context": "ask call_flow emit idempotency_key log now request_headers secret storage",
    "batch": "Batches",
    "client": "AsyncClient Client",
    "flows.boards": "handler",
    "flows.common.metrics": "log_metric",
    "flows.common.tools": "tool",
    "inspect": "Inspector",
    "models": "ModelError chat embed",
    "models.agents": "agent",
    "models.mcp_tools": "McpServer",
    "models.tools": "Tool",
    "trying": "try_component",
    "runs.replay": "replay",
    "runs.restore": "open_run",
    "models.prompty": "AsyncPrompty Prompty",
    "core.errors": "EngineError FlowError",
    "core.flow": "Flow",
    "core.options": "Limits",
    "core.runner": "Runner",
    "decorators": "step trace",
}

if not TYPE_CHECKING:
    __all__, __getattr__ = lazy_names(globals(), _HOMES)

    def __dir__() -> list[str]:
        return __all__
