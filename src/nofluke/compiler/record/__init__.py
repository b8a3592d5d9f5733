"""Watch one call of a function, and notice whatever a replay of it would miss."""
