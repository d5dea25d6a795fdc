"""Reading and editing CPython bytecode, by which `jit` and `fuse` see what a function does."""
