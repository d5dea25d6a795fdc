"""What the command line's commands do. Each `run` returns the exit status."""
