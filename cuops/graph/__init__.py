"""The graph of a computation: its nodes, how it is built, printed and verified, and the passes that rewrite it."""
