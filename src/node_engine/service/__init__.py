"""The HTTP service: one file for each protocol, all on one port. `main.serve` starts it."""
