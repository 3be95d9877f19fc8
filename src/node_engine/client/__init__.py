"""A client for a running service. `messages` holds the shapes that both sides agree on."""
