"""Plumbing that every layer may use: text, JSON documents, units, caches, logs and optional installs."""
