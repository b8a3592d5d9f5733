"""Figures of the predictions themselves. Each task names the module that draws its own."""
