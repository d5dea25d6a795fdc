"""What the machine code of a call says about its speed. It needs NVRTC, and no GPU."""
