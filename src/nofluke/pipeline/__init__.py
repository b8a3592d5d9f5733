"""Run, check, create and use a project."""
