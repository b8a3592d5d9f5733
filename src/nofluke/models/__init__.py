"""What learns from rows: one model a file, on shared layers."""
