"""Compilation for a device: layout, routing, translation and scheduling."""
