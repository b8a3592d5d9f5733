"""Kernels, as LLVM IR. Sizes and strides are mostly arguments, so that a few kernels serve a whole program."""
