"""The published studies. Each folder has a task, its models and its figures."""
