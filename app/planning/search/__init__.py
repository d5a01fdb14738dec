"""The parts that strategies are built from: choosing hosts, searching assignments, and keeping the best plan."""
