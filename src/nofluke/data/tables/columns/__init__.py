"""From cells to typed columns, their roles and their encoding as numbers."""
