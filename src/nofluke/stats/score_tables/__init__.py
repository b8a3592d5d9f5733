"""Read each variant's scores from a table, as people export them."""
