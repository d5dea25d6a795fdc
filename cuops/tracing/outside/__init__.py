"""What a fused function reads from outside its arguments, so that no stale value is replayed.

While the body is traced, `hooks` show each of its operations to a `Watcher`. That turns every read of an outside
object into a guard: a test that the same read still gives the same value. `Guards` run before each replay.
"""
