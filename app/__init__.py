"""Muster: a capability registry and placement service for fleets of CPUs, GPUs and NPUs."""

__version__ = "0.2.0"
