"""Meters and thermometers. To add a meter, write a file that makes a `Meter`, and let `choice.py` offer it."""
