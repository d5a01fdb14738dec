"""Estimates that learn from what the fleet has measured.

Figures are worked with as natural logarithms, since errors are factors. A *case* is one model at one set of
shapes. A *peer* is another device, which has measured the case that is asked about.
"""
