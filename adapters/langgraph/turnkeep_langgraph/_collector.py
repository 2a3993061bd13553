"""Pauses the garbage collector, which is one switch for the whole process."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 100
_pauses: set[object] = set()


@contextmanager
def gc_paused(messages: int) -> Iterator[None]:
    """Pause the garbage collector while many messages are built. Do no I/O in the block.

    None of them is garbage, yet they would set off collections of the whole heap, which at 10,000
    messages take twice as long as the rest of the run. Whoever turned it off turns it on again, so
    overlapping threads cannot leave it off, and a program that keeps it off is left alone.
    """
    if messages < _MANY or not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """A fork's child lacks the thread that would end a pause."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
