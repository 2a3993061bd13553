"""Fork and exit hooks for long-lived objects, which are held by weak references."""

import atexit
import itertools
import logging
import os
from weakref import WeakValueDictionary

logger = logging.getLogger("turnkeep")

_watchers: "WeakValueDictionary[int, ProcessAware]" = WeakValueDictionary()
_order = itertools.count()
_forking: "list[ProcessAware]" = []


class ProcessAware:
    """Subclasses call `watch_process` once they are built, and override the hooks they need."""

    def watch_process(self) -> None:
        _watchers[next(_order)] = self

    def before_fork(self) -> None:
        """Run in the parent, just before a fork."""

    def after_fork_in_parent(self) -> None:
        """Undo `before_fork`."""

    def after_fork_in_child(self) -> None:
        """Replace locks, threads and connections: the child has the forking thread alone."""

    def at_exit(self) -> None:
        """Run at interpreter exit, newest object first, so each can still use its parts."""


def _before_fork() -> None:
    for watcher in list(_watchers.values()):
        watcher.before_fork()
        _forking.append(watcher)


def _after_fork_in_parent() -> None:
    while _forking:
        _forking.pop().after_fork_in_parent()


def _after_fork_in_child() -> None:
    _forking.clear()
    for watcher in list(_watchers.values()):
        watcher.after_fork_in_child()


@atexit.register
def _at_exit() -> None:
    for watcher in reversed(list(_watchers.values())):
        try:
            watcher.at_exit()
        except Exception as error:
            logger.error("Turnkeep could not finish its work at exit: %s", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
