"""Carrying a placed graph out on the workers."""
