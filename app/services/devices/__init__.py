"""Devices, their capability revisions and their workers."""
