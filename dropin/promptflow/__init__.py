"""Prompt flow's names, served by Node Engine."""

from typing import TYPE_CHECKING

from node_engine import __version__ as __version__
from node_engine.lazy import lazy_names

if TYPE_CHECKING:
    from node_engine.batch.pfclient import PFClient as PFClient
    from node_engine.compat import load_flow as load_flow
    from node_engine.flows.common.metrics import log_metric as log_metric
    from node_engine.flows.common.tools import ToolProvider as ToolProvider
    from node_engine.flows.common.tools import tool as tool
else:
    __all__, __getattr__ = lazy_names(
        globals(),
        {
            "batch.pfclient": "PFClient",
            "compat": "load_flow",
            "flows.common.metrics": "log_metric",
            "flows.common.tools": "ToolProvider tool",
        },
    )
