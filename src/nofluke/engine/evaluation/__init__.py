"""Score trained variants and compare them."""
