"""Tasks, tables, splits and preprocessing."""
