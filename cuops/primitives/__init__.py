"""The kinds of primitive, and the way from a call of one to its executable."""
