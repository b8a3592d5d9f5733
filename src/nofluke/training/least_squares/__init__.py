"""Small networks that are fitted by full-batch least squares."""
