"""The numba kernels behind ``Simulator``. A circuit is data to them, so they compile once."""
