"""The one runner for grids of settings and seeds."""
