"""From PyTorch's operators to a few kinds of instruction on strided buffers."""
