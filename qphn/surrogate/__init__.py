"""Models whose circuits are replaced by measured values, for prediction and for training in few rounds."""

lazy from qphn.surrogate.fitting import fit_in_rounds

__all__ = ["fit_in_rounds"]
