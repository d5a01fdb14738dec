"""The one graph form that every reader produces and every planner and kernel consumes."""
