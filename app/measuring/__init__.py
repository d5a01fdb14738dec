"""Measures a user's model on this machine, for an agent or a worker. It needs only the base install and a runtime."""
