"""Opens the packed form in a database, where clients of the MemorySync routes have stored it.

The stores here extend the ones on rows. What they start is always rows, and they turn to the
code in `turnkeep_backends.packed` only for data that is in that form already.
"""
