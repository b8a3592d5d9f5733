"""Let replicates take turns in one process, each as if it were alone."""
