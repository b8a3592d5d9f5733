"""Where rows come from: one task a file."""
