"""Take a marked step: find or make a recording that applies, run it, and have PyTorch check it."""
