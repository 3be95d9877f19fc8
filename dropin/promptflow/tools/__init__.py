"""The model tools, called from Python."""
