"""Positional encoding in a Transformer regressor. Its model is the general one in `nofluke.models`."""
