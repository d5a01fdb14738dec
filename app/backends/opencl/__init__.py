"""Plain OpenCL kernels for the few operators that a probe needs. They run no models."""
