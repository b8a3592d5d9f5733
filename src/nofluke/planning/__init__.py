"""From params to units of work: every check that can be made before anything runs."""
