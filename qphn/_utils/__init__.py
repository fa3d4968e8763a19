"""Validation, atomic writes and the archive container."""
