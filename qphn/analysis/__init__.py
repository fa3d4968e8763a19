"""Properties of a trained model: its Fourier series and its error bars."""
