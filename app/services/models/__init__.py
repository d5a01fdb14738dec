"""Stored models, their graphs, and what was observed of them."""
