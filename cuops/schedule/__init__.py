"""Cutting a graph into kernels. `inline` decides what is stored, and `group` which stores share a kernel."""
