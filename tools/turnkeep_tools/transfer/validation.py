"""Validates a whole export before any of it is stored."""

from collections.abc import Iterator
from typing import IO

from turnkeep._backend import Owner
from turnkeep._errors import ValidationError
from turnkeep_backends.sql.database import Reader
from turnkeep_tools.transfer.disk_map import DiskMap
from turnkeep_tools.transfer.entries import END, FORMAT, HEADER, Entry, read_entry
from turnkeep_tools.transfer.json_stream import at_line, read_objects


def is_export(file: IO[bytes]) -> bool:
    return next((value.get("type") == HEADER for _, value in read_objects(file)), False)


def read_export(file: IO[bytes]) -> Iterator[tuple[int, str, Entry]]:
    for line, raw in read_objects(file):
        with at_line(line):
            kind, entry = read_entry(raw)
        yield line, kind, entry


def check_export(db: Reader, file: IO[bytes]) -> int:
    """Return how many entries an export has. Raise if one is bad or clashes with the database."""
    owner, kind, count = None, "", 0
    with DiskMap() as seen:
        for line, kind, entry in read_export(file):
            count += 1
            with at_line(line):
                if kind == HEADER and entry["format"] > FORMAT:
                    raise ValidationError(
                        f"the export has format {entry['format']}; upgrade Turnkeep"
                    )
                if kind == "user":
                    owner = Owner(entry["tenant"], entry["user"])
                elif kind == "api_key":
                    seen.add([entry["id"]], "")
                elif kind == "api_usage" and seen.first([entry["key_id"]]) is None:
                    raise ValidationError("its api_key has not come before it")
                elif kind not in (HEADER, END, "api_usage") and owner is None:
                    raise ValidationError(f"this {kind} comes before any user")
                if owner and kind == "session":
                    _check_session(db, owner, entry)
                    seen.add([*owner, entry["session"], entry["source"]], "")
                elif (
                    owner
                    and kind in ("turn", "record")
                    and seen.first([*owner, entry["session"], entry["source"]]) is None
                ):
                    raise ValidationError("its session has not come before it")
    if kind != END:
        raise ValidationError("The export was cut short: its last line is missing")
    return count


def _check_session(db: Reader, owner: Owner, entry: Entry) -> None:
    for user, created_at, revision, claim in db.query(
        "SELECT u.name, s.created_at, s.revision, c.session_id FROM sessions s"
        " JOIN users u ON u.id = s.user_id LEFT JOIN claims c ON c.session_id = s.id"
        " WHERE s.id IN (SELECT session_id FROM claims WHERE tenant = ? AND source = ? AND name = ?"
        " UNION SELECT id FROM sessions WHERE source = ? AND name = ?"
        " AND user_id = (SELECT id FROM users WHERE tenant = ? AND name = ?))",
        owner.tenant,
        *(entry["source"], entry["session"]) * 2,
        *owner,
    ):
        # Two threads under one id cannot be merged: each has its own latest checkpoint.
        if (
            (revision and entry["revision"] and created_at != entry["created_at"])
            if user == owner.user
            else (claim and entry["claimed"])
        ):
            raise ValidationError(
                f"the database already has a different thread {entry['session']!r}. Delete it, "
                "or import into another database."
            )
