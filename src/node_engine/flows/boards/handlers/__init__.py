"""The standard node types. Each module lists its own in `HANDLERS`: `async (scope, ports) -> output ports`."""
