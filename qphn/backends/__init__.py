"""The public backends: ``Simulator``, ``Aer``, ``Primitive`` and ``Runtime``."""
