"""The built-in simulator: planning, kernels and sampling."""
