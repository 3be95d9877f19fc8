"""What class flows and DAGs share: their YAML, and the calling of users' own functions."""
