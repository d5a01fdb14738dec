"""Lays charts out. Templates draw the result as SVG, and so escape its text."""
