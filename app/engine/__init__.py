"""Compiles a graph into a flat list of array calls, and runs it."""
