"""PyTorch modules, with their losses, optimisers and stored state."""
