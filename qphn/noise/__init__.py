"""Noise sources, and the insertion of their channels into a circuit."""
