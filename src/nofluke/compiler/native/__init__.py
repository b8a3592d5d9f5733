"""Run lowered programs as machine code: choose a layout, fuse, plan memory, and compile the kernels with LLVM."""
