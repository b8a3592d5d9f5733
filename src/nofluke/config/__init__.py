"""Typed params, and the plan of work that they resolve to."""
