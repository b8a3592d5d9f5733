"""People's own tables: reading, column roles, splits and encoding."""
