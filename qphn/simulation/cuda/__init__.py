"""The CUDA engine: exact expectation values and their adjoint gradient, in Triton kernels."""
