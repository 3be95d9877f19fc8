"""What flows import. Each name is loaded on first use, so a plain `@tool` costs no model code."""

from typing import TYPE_CHECKING

from node_engine import __version__ as __version__
from node_engine.lazy import lazy_names

if TYPE_CHECKING:
    from node_engine.compat import AsyncFlow as AsyncFlow
    from node_engine.compat import Flow as Flow
    from node_engine.flows.common.metrics import log_metric as log_metric
    from node_engine.flows.common.tools import ToolProvider as ToolProvider
    from node_engine.flows.common.tools import tool as tool
    from node_engine.models.connections import AzureOpenAIModelConfiguration as AzureOpenAIModelConfiguration
    from node_engine.models.connections import ModelConfiguration as ModelConfiguration
    from node_engine.models.connections import OpenAIModelConfiguration as OpenAIModelConfiguration
    from node_engine.models.prompty import AsyncPrompty as AsyncPrompty
    from node_engine.models.prompty import Prompty as Prompty
else:
    __all__, __getattr__ = lazy_names(
        globals(),
        {
            "compat": "AsyncFlow Flow",
            "flows.common.metrics": "log_metric",
            "flows.common.tools": "ToolProvider tool",
            "models.connections": "AzureOpenAIModelConfiguration ModelConfiguration OpenAIModelConfiguration",
            "models.prompty": "AsyncPrompty Prompty",
        },
    )
