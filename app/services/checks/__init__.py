"""The model gate: whether a changed file is good enough on every chosen device."""
