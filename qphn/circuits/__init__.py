"""Building circuits, and lowering them to gates and angles. Nothing here depends on a backend."""
