"""The kinds of flow, one folder each. No kind imports another: they meet in `load.py`."""
