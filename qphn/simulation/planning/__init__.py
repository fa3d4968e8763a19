"""Plans that the engines execute. Nothing here imports numba or Triton."""
