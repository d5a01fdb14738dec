"""What a plan costs: the workload, the cost model, and the checker that prices every plan."""
