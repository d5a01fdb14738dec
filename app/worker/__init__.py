"""Runs steps on a back end. It knows nothing of how they reach it."""
