"""From a schedule to a program: memory, generated functors, and a problem for each group."""
