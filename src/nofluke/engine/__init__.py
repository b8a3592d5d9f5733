"""A study goes in and its results come out: planning, workers and evaluation."""
