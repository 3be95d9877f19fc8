"""Batches: one flow over many rows of data, with the results kept, compared and exported."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from node_engine.batch.api import Batches as Batches
else:

    def __getattr__(name: str) -> Any:
        """Imported on first use, because each worker process imports this package and needs none of that."""
        if name != "Batches":
            raise AttributeError(f"module 'node_engine.batch' has no attribute '{name}'")
        from node_engine.batch.api import Batches

        return Batches
