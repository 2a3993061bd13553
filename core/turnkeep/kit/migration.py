"""The loop of an adapter's `migrate`: it shows progress, and one bad thread stops no other."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, TypeVar

from turnkeep._check import checks_flags
from turnkeep._errors import DataError, OwnershipError, ValidationError

T = TypeVar("T")

_FAILURES_SHOWN = 20
# These concern one thread or item. Any other error, such as an outage, ends the migration.
_LOCAL_ERRORS = DataError, OwnershipError, ValidationError


class Migration:
    """A block in which things are copied. At its end, `DataError` names those that could not be.

    With `progress`, it draws progress bars on standard error.
    """

    @checks_flags
    def __init__(self, *, progress: bool = True) -> None:
        # Imported here, so that only a program that migrates pays for it.
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        self._failures: list[str] = []
        self._bars = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            disable=not progress,
            redirect_stdout=False,
        )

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
                self._failures.append(f"{noun} {describe(batch[0])}: {error}")
                return 0

        bar, count = self._bars.add_task(f"{noun}s", total=len(things)), 0
        for start in range(0, len(things), size):
            batch = things[start : start + size]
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
        if self._failures and error_type is None:
            count = len(self._failures)
            heading = f"{count:,} could not be copied; the rest was copied and checked."
            raise DataError("\n".join([heading, *self._failures[:_FAILURES_SHOWN]]))
