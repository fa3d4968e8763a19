"""Executables as differentiable torch functions."""
