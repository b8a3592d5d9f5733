"""From params to stage spec: every check that can be made before anything runs."""
