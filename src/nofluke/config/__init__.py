"""Typed params, and the units of work that they resolve to."""
