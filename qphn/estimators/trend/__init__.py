"""The classical branch along the time: smoothing within the data, and extrapolation beyond it."""
