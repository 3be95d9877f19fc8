"""A run as callers see it, over HTTP and on the command line."""

import msgspec

from node_engine.core.record import RunInfo
from node_engine.core.values import Values

_SHOWN = "id status flow kind session_id origin parent created updated pending error usage changes"


def view(info: RunInfo, outputs: Values | None = None) -> Values:
    return {name: msgspec.to_builtins(getattr(info, name)) for name in _SHOWN.split()} | {"outputs": outputs}
