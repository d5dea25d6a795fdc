"""A program of kernels, and how each kernel family's problem is worked out from its operands."""
