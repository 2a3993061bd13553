"""What every adapter's `migrate` shares: the loop, its options, and the rule for a second run."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial, wraps
from traceback import walk_tb
from typing import Any, ParamSpec, Self, TypeVar

from turnkeep._async import async_twin
from turnkeep._check import checks_flags
from turnkeep._chunks import batched
from turnkeep._errors import (
    ConflictError,
    DataError,
    OwnershipError,
    TurnkeepError,
    ValidationError,
)
from turnkeep._keep import Keep, User
from turnkeep.kit.user_copy import copy_user
from turnkeep.kit.users import UserOption, as_id, resolve_user
from turnkeep.threads.directory import guest_id
from turnkeep.threads.thread import Thread

P = ParamSpec("P")
T = TypeVar("T")

_FAILURES_SHOWN = 20
# These concern one thread or item: the built-in ones are what other stores raise for a damaged row.
# Any other error, such as an outage, ends the migration.
_LOCAL_ERRORS = ConflictError, DataError, OwnershipError, LookupError, TypeError, ValueError

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Migrated:
    """What `migrate` found in the old store and checked in the new one."""

    threads: int = 0
    messages: int = 0
    checkpoints: int = 0
    items: int = 0


class Migration:
    """A block in which things are copied. At its end, `DataError` names those that could not be.

    The options are those of `migrate`. With `progress`, it draws progress bars on standard error.
    """

    @checks_flags
    def __init__(
        self,
        *,
        progress: bool = True,
        user_of: Callable[[Any], object] | None = None,
        threads: Iterable[Any] | None = None,
    ) -> None:
        # Imported here, so that only a program that migrates pays for it.
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        if user_of is not None and not callable(user_of):
            raise ValidationError("user_of must be a function that returns a user or a user's id")
        if isinstance(threads, str):
            raise ValidationError("threads must be a list of ids, not one string")
        self._user_of = user_of
        self._threads = None if threads is None else {str(each): each for each in threads}
        self._transfers: dict[tuple[User, User], Exception | None] = {}
        self._failures: list[str] = []
        self._bars = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            disable=not progress,
            redirect_stdout=False,
        )
        # The loop has a thread of its own, because the caller's may be running another.
        self._runner = asyncio.Runner()
        self._loop_thread = ThreadPoolExecutor(1)

    def select(self, every_id: Callable[[], Iterable[Any]]) -> list[Any]:
        """Return the ids that `threads` names, or else those that `every_id` lists."""
        return list(dict.fromkeys(every_id()) if self._threads is None else self._threads.values())

    def owner(self, thing: Any, default: UserOption | Keep) -> User:
        """Return the user whom `user_of` names for a thing or, with no `user_of`, the default.

        `default` is what the new store was given. An id from `user_of` names a user of its tenant.
        """
        named = self._user_of(thing) if self._user_of else None
        if isinstance(named, User):
            return named
        if named is None and (self._user_of or isinstance(default, Keep)):
            raise ValidationError("it has no owner: give a user_of that names one")
        if isinstance(default, Keep):
            return default.user(as_id(named, "user_id"))
        user = resolve_user(default)
        if named is None:
            return user
        return user.keep.user(as_id(named, "user_id"), tenant=user.tenant)

    def transfer(self, thread: Thread, owner: User | Keep) -> None:
        """Before a Turnkeep thread is copied to another Turnkeep store, bring its user along.

        That is all that is held about them, with what they added, pinned and forgot, less the
        threads that `threads` or `user_of` keep from `owner`. The copy then has only to check.
        A `Keep` as `owner` takes a thread that is to have no user, as in `Directory`.
        """
        if isinstance(owner, Keep):
            owner = owner._any_user(guest_id(thread.session_id))
        old, key = thread.user, (thread.user, owner)
        if old != owner and key not in self._transfers:
            ids = {each.id for each in old.history.sessions(source=thread.source, limit=None)}
            moving = {each for each in ids if self._goes_to(each, owner)}
            self._transfers[key] = None
            try:
                copy_user(old, owner, thread.source, ids - moving - {thread.session_id})
            except _LOCAL_ERRORS as error:
                self._transfers[key] = error
        # Copying the messages alone would bring back what was forgotten.
        if failure := self._transfers.get(key):
            raise failure

    def _goes_to(self, session_id: str, owner: User) -> bool:
        try:
            # `user_of` is given the id as `threads` has it, which may be a UUID.
            thread_id = session_id if self._threads is None else self._threads[session_id]
            return self.owner(thread_id, owner) == owner
        except _LOCAL_ERRORS:
            return False

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        """Return the result of an async store's call. Under `amigrate` it runs in that loop."""
        if loop := _callers_loop.get():
            return asyncio.run_coroutine_threadsafe(call, loop).result()
        run = partial(self._runner.run, call, context=copy_context())
        return self._loop_thread.submit(run).result()

    def copy(self, noun: str, things: Sequence[T], copy: Callable[[T], int]) -> int:
        """Call `copy` on each thing, and return the sum of the counts that it returns.

        `noun`, such as `"Thread"`, heads the progress bar and names a thing that failed.
        """
        return self.copy_batches(noun, things, lambda batch: copy(batch[0]), size=1)

    def copy_batches(
        self,
        noun: str,
        things: Sequence[T],
        copy: Callable[[Sequence[T]], int],
        *,
        size: int = 100,
        describe: Callable[[T], str] = "{!r:.100}".format,
    ) -> int:
        """Like `copy`, with `size` things in each call. A batch that fails is tried one by one."""

        def attempt(batch: Sequence[T]) -> int:
            try:
                return copy(batch)
            except _LOCAL_ERRORS as error:
                if len(batch) > 1:
                    return sum(attempt([thing]) for thing in batch)
                # Another library's message may quote the user's words.
                reason = error if isinstance(error, TurnkeepError) else _origin(error)
                self._failures.append(f"{noun} {describe(batch[0])}: {reason}")
                return 0

        bar, count = self._bars.add_task(f"{noun}s", total=len(things)), 0
        for batch in batched(things, size):
            count += attempt(batch)
            self._bars.advance(bar, len(batch))
        return count

    def counter(self, title: str) -> Callable[[float], None]:
        """Add a bar with no total, for the steps of a long thread. Return what advances it."""
        return partial(self._bars.advance, self._bars.add_task(title, total=None))

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._bars.stop()
        with self._loop_thread:
            self._loop_thread.submit(self._runner.close)
        if self._failures and error_type is None:
            count = len(self._failures)
            heading = f"{count:,} could not be copied; the rest was copied and checked."
            raise DataError("\n".join([heading, *self._failures[:_FAILURES_SHOWN]]))


def _origin(error: BaseException) -> str:
    *_, (frame, _) = walk_tb(error.__traceback__)
    return f"{type(error).__name__} in {frame.f_globals['__name__']}.{frame.f_code.co_qualname}"


def migration_twin(migrate: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Like `async_twin`, but `Migration.wait` uses the caller's loop, which a store may need."""

    @wraps(twin := async_twin(migrate))
    async def amigrate(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _callers_loop.set(asyncio.get_running_loop())
        try:
            return await twin(*args, **kwargs)
        finally:
            _callers_loop.reset(token)

    return amigrate


def remainder(
    originals: Sequence[T], held: Sequence[T], *, key: Callable[[T], object] = lambda each: each
) -> Sequence[T]:
    """Return the end of a chat that its copy lacks. The copy may have gone on by itself.

    Raise `DataError` if neither starts with the other, when their messages are compared by `key`.
    """
    for position, (original, copy) in enumerate(zip(originals, held, strict=False), 1):
        if key(original) != key(copy):
            raise DataError(
                f"the two stores differ at message {position}. To take the old side, delete it "
                "from the new store and run again."
            )
    return originals[len(held) :]
