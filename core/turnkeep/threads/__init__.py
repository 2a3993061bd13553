"""Threads: a session's turns, with the records that an adapter keeps about them."""
