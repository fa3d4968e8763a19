"""Error mitigation in simulation: readout correction and zero-noise extrapolation."""
