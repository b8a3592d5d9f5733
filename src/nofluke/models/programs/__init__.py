"""Variants that do a whole replicate by themselves, and report its scores: a `run` function or a `command`."""
