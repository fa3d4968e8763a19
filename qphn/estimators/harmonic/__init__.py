"""The quantum branch of the estimators: period search, harmonic regression and product terms."""
