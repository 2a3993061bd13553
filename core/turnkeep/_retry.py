"""The one retry loop: exponential backoff with full jitter."""

import math
from collections.abc import Callable
from typing import TypeVar

import tenacity

from turnkeep._errors import UnavailableError

T = TypeVar("T")


class TransientError(UnavailableError):
    """A failure that another attempt may not meet, after `retry_after` seconds at least."""

    def __init__(self, cause: str, *, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def retry(
    call: Callable[[], T],
    *,
    when: Callable[[BaseException], bool] = lambda error: isinstance(error, TransientError),
    attempts: int | None = None,
    seconds: float = math.inf,
    first_pause: float = 0.2,
    max_pause: float = 30.0,
) -> T:
    """Return the result of `call`, calling it again while it raises an error that `when` accepts.

    The last error is raised after `attempts` calls, or as soon as the next call would start more
    than `seconds` after the first. Each pause is random, up to a limit that doubles from
    `first_pause` to `max_pause`, and comes on top of the error's `retry_after`.
    """
    backoff = tenacity.wait_random_exponential(multiplier=first_pause, max=max_pause)

    def pause(state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        return backoff(state) + (error.retry_after if isinstance(error, TransientError) else 0)

    stop = tenacity.stop_never if attempts is None else tenacity.stop_after_attempt(attempts)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(when),
        wait=pause,
        stop=stop | tenacity.stop_before_delay(seconds),
        reraise=True,
    )(call)
