"""Keeps what a guardrail refused out of memory. The turns stay in history."""

from collections.abc import Iterable

from turnkeep._errors import TurnkeepError
from turnkeep.threads.views import Draft, View

_BLOCKED = "blocked/"
_LIFTED = False
_MOST_CAUSES = 8
# Providers' clients are built on these, and Turnkeep may not import what is not installed.
_NETWORK_PACKAGES = frozenset(
    {"aiohttp", "anthropic", "botocore", "google", "grpc", "httpx", "openai", "requests"}
)


def block_turns(draft: Draft, refs: Iterable[str]) -> None:
    """Retract turns that a guardrail refused, so that no change of branch restores them."""
    for ref in refs:
        draft.retract([ref])
        draft.put(_BLOCKED + ref, b"")


def unblock_turns(draft: Draft, refs: Iterable[str]) -> None:
    """Restore those of the turns that are blocked, for a retry that the guardrails let through."""
    for ref in blocked_among(draft, refs):
        draft.restore([ref])
        # Not deleted, because a commit that deletes cannot be held.
        draft.put(_BLOCKED + ref, _LIFTED)


def blocked_among(view: View, refs: Iterable[str]) -> list[str]:
    marks = view.get_many(_BLOCKED + ref for ref in refs)
    return [key.removeprefix(_BLOCKED) for key, mark in marks.items() if mark is not _LIFTED]


def is_outage(error: BaseException) -> bool:
    """Whether a run was cancelled, or failed for want of a network, a provider or its store.

    Such an error is no verdict on the user's message. Any other may be a guardrail's.
    """
    for _ in range(_MOST_CAUSES):
        packages = {cls.__module__.partition(".")[0] for cls in type(error).__mro__}
        if (
            not isinstance(error, Exception)
            or isinstance(error, ConnectionError | TimeoutError | TurnkeepError)
            or packages & _NETWORK_PACKAGES
        ):
            return True
        if error.__cause__ is None:
            break
        error = error.__cause__
    return False
