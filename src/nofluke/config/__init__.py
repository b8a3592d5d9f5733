"""The schema of params.yaml, and the import paths that it may hold."""
