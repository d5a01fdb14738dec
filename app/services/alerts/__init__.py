"""Tells webhooks what has happened."""
