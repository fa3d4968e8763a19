"""IBM Runtime: the one submission path that ``Runtime`` and ``qphn.jobs`` share."""
