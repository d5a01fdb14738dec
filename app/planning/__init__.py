"""Decides where a graph runs, what that costs, and why not elsewhere. Start at `place.py`.

Words used throughout:

- slot: a device's index in the fleet's arrays. Inside a `CostModel`, a device is an index into its own short list.
- kind: operations that look the same to every support rule and price, and so are evaluated once.
- alone: the whole graph on one device. A split is any other plan.
- assignment: a device for each operation. Grouping it into steps makes it a plan.
- energy: counted in microseconds of the reference CPU's power, so that it adds up with the times of overheads.
- objective: the figure that the request's preference minimises.
- floor: a lower bound on the objective, used to skip what cannot win.
"""
