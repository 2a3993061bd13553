"""Whose a thread is, for frameworks whose calls often name only the thread."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._backend import GUEST_PREFIX, RESERVED_PREFIX, Owner, ThreadKey
from turnkeep._errors import OwnershipError, ValidationError
from turnkeep._timeout import one_call
from turnkeep.threads.thread import Thread

if TYPE_CHECKING:
    from turnkeep._keep import User
    from turnkeep._scope import Scope


class Directory:
    """The threads of one source in one tenant, by id alone.

    The first write fixes a thread's user. One started with no user belongs to a guest of its own
    and stays open to all. A call that names no user is trusted: this guards against mix-ups and
    is not authorisation.

    A returned thread has just been checked against the store. `cached=True` skips that check for
    a thread that this process knows. `turnkeep.kit.DirectoryExchange` does this bookkeeping.
    """

    def __init__(self, users: Callable[[str], User], scope: Scope, source: str) -> None:
        self._users = users
        self._scope = scope
        self._source = source

    @_check.checks_flags
    @one_call()
    def find(
        self, session_id: str, *, user_id: str | None = None, cached: bool = False
    ) -> Thread | None:
        """Return the thread, or None. Raise `OwnershipError` if it is another user's."""
        if thread := self._guess(session_id, user_id, cached):
            return thread
        holder = self._scope.backend.claims.get(self._tenant, self._source, session_id)
        return None if holder is None else self._admit(session_id, holder, user_id)

    @_check.checks_flags
    @one_call()
    def claim(self, session_id: str, *, user_id: str | None = None, cached: bool = False) -> Thread:
        """Like `find`, but give an id that is free to the user, ready for its first write."""
        if thread := self._guess(session_id, user_id, cached):
            return thread
        return self._claim(session_id, user_id or guest_id(session_id), user_id)

    @one_call()
    def copy(self, session_id: str, target_id: str) -> None:
        """Copy a thread, if there is one, to another id of the same user."""
        if (thread := self.find(session_id)) is None or target_id == session_id:
            return
        _check.name(target_id, "session_id")
        is_guest = thread.user.id.startswith(GUEST_PREFIX)
        wanted = guest_id(target_id) if is_guest else thread.user.id
        target = self._claim(target_id, wanted, wanted)
        if target.user.id != wanted:
            raise OwnershipError(f"Thread {target_id!r} is open to all, and {session_id!r} is not.")
        thread.copy_to(target)

    @one_call()
    def all(self) -> list[Thread]:
        """Return every thread, unchecked."""
        holders = self._scope.backend.claims.list(self._tenant, self._source)
        return [self._thread(session_id, user) for session_id, user in holders.items()]

    afind = async_twin(find)
    aclaim = async_twin(claim)
    acopy = async_twin(copy)
    aall = async_twin(all)

    @property
    def batch(self) -> bool:
        """As `Keep.batch`."""
        return self._scope.threads.batch

    @property
    def _tenant(self) -> str:
        return self._scope.owner.tenant

    def _thread(self, session_id: str, holder: str) -> Thread:
        return self._users(holder).thread(session_id, source=self._source)

    def _guess(self, session_id: str, user_id: str | None, cached: bool) -> Thread | None:
        """Return the thread if it exists under its likeliest user, which saves a lookup."""
        _check.name(session_id, "session_id")
        if user_id is not None and _check.name(user_id, "user_id").startswith(RESERVED_PREFIX):
            raise ValidationError(f"User ids that start with {RESERVED_PREFIX!r} are reserved")
        last = self._scope.threads.last_user(self._tenant, self._source, session_id)
        holder = last or user_id or guest_id(session_id)
        if not _admits(holder, user_id):
            return None
        thread = self._thread(session_id, holder)
        with thread.read(cached=cached) as view:
            return None if view.revision is None else thread

    def _claim(self, session_id: str, holder: str, user_id: str | None) -> Thread:
        key = ThreadKey(Owner(self._tenant, holder), self._source, session_id)
        return self._admit(session_id, self._scope.backend.claims.claim(key), user_id)

    def _admit(self, session_id: str, holder: str, user_id: str | None) -> Thread:
        if not _admits(holder, user_id):
            raise OwnershipError(f"Thread {session_id!r} belongs to another user.")
        # `_guess` has just checked it under the user who last had it open.
        checked = holder == self._scope.threads.last_user(self._tenant, self._source, session_id)
        thread = self._thread(session_id, holder)
        with thread.read(cached=checked):
            return thread


def _admits(holder: str, user_id: str | None) -> bool:
    return user_id in (None, holder) or holder.startswith(GUEST_PREFIX)


def guest_id(session_id: str) -> str:
    name = GUEST_PREFIX + session_id
    if len(name.encode()) <= _check.MAX_NAME_BYTES:
        return name
    return GUEST_PREFIX + hashlib.sha256(session_id.encode()).hexdigest()
