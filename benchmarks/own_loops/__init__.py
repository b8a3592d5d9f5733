"""Training functions with a marked step, against the same functions as plain Python and against JAX."""
