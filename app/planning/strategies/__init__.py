"""Ways to find a plan."""
