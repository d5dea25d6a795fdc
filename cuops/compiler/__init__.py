"""From what a call computes to the kernels that compute it. No device is involved."""
