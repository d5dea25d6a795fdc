"""Evidence of speed: workloads, peers, timing, machine-code inspection and reports."""
