"""Measurements of users' models: asking for them, handing them to agents, and what placement learns from them."""
