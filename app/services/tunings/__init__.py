"""Tunings, and the choices of variant that they make."""
