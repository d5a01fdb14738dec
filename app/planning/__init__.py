"""Decides where a graph runs, what that costs, and why not elsewhere."""
