"""Estimates that learn from what the fleet has measured.

All figures here are natural logarithms of microseconds, since errors are factors. A *case* is one model at one set of
shapes. A *peer* is another device, which has measured the case that is asked about.
"""
