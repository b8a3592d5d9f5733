"""How a group of replicates is trained, and where."""
