"""PyTorch's own samples of its operators, modules and optimisers, run through the compiler."""
