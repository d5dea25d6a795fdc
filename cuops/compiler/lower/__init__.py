"""Turning one kernel's share of a call into that kernel family's problem."""
