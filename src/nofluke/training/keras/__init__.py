"""Keras models on the torch backend."""
