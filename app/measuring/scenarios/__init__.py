"""Puts a model to work as a task's scenario says, in this process or through a tool."""
