"""Copies a user between two Turnkeep stores, less the threads that are to stay behind."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing

from turnkeep._backend import SHARED_USER, WORKING_SOURCE
from turnkeep._errors import ValidationError
from turnkeep._keep import User
from turnkeep._transfer import Entry

logger = logging.getLogger("turnkeep")


def copy_user(old: User, new: User, source: str, left_out: set[str]) -> None:
    """Load `old`'s export into `new`, without these sessions of `source` and what rests on them.

    A thread whose id is taken in the new store is left out too.
    """

    def load(left_out: set[str]) -> Iterable[str]:
        with closing(old.export()) as entries:
            chosen = _choose(
                entries, source, left_out, is_split=bool(left_out) and old.id != new.id
            )
            return new.keep.load(_rename(chosen, old, new), tenant=new.tenant).not_loaded

    try:
        missing = load(left_out)
    except ValidationError:
        missing = load(left_out | set(_refused(old, new, source, left_out)))
    for reason in missing:
        logger.warning("Not all of a user's data could be copied: %s", reason)


def _choose(
    entries: Iterable[Entry], source: str, left_out: set[str], *, is_split: bool
) -> Iterator[Entry]:
    """With `is_split`, the user's threads go to several people, so each gets their own alone."""
    is_kept: dict[str | None, bool] = {}
    for entry in entries:
        if entry["type"] in ("settings", "session", "turn", "record", "item"):
            of_thread = "session" in entry and entry.get("source") in (source, WORKING_SOURCE, None)
            kept = entry["session"] not in left_out if of_thread else not is_split
            if "id" in entry:
                is_kept[entry["id"]] = kept
        elif entry["type"] in ("utterance", "saying", "extraction"):
            kept = is_kept.get(entry.get("source_id"), not is_split)
        else:
            kept = True
        if kept:
            yield entry


def _rename(entries: Iterable[Entry], old: User, new: User) -> Iterator[Entry]:
    for entry in entries:
        if entry["type"] == "user" and entry["user"] != SHARED_USER:
            entry = entry | {"user": new.id}
        elif entry.get("owner") == old.id:
            entry = entry | {"owner": new.id}
        elif entry.get("speaker") == new.id:
            entry = entry | {"speaker": None}
        yield entry


def _refused(old: User, new: User, source: str, left_out: set[str]) -> Iterator[str]:
    """Yield the ids of the threads for which the new store refuses the export, by trying each."""
    with closing(old.export()) as entries:
        outline = [e for e in entries if e["type"] in ("turnkeep", "user", "session", "end")]
    frame = [entry for entry in outline if entry["type"] != "session"]
    for entry in outline:
        if (
            entry["type"] == "session"
            and entry["source"] == source
            and entry["session"] not in left_out
        ):
            try:
                alone = _rename([*frame[:-1], entry, frame[-1]], old, new)
                new.keep.load(alone, tenant=new.tenant)
            except ValidationError:
                yield entry["session"]
