"""What every kind of flow shares. Start with `scope.py`, then `run.py`. Imports nothing else of ours."""
