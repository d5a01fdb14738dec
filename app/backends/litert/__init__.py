"""LiteRT, on the CPU, on a GPU, or through a vendor's delegate library."""
