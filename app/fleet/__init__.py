"""Devices, label selectors, and a snapshot of the whole fleet as arrays."""
