"""scikit-learn estimators that build a parallel hybrid network from data, with no tuning.

Fitting works in NumPy, on columns that ``features`` scales to [−½, ½], so a frequency is a number of cycles
over the training data. ``harmonic`` selects the circuit's terms, ``trend`` models the time, ``regression``
fits both branches, and ``assembly`` converts the result to a ``PHN``.
"""
