"""The engine: Muster's own way to run a graph. It compiles the graph into a flat list of array calls.

`executable` is the way in. `lower` rewrites the graph as plain operations, `compiler` calls a kernel for each, kernels
record their calls through `builder` on memory from `arena`, and `program` replays those calls in each run.
"""
