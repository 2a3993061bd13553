"""Tells a turn that stands in an earlier one's place from a turn that follows it.

An edit, a fork and a retry all store a new turn, often with a new date. Only its place in the
current chat shows that the user carried its words over, and did not say them again.
"""

from turnkeep_backends.sql import ids
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Reader
from turnkeep_backends.sql.pages import END, TurnPages

_PAGE = 16


def thread_of(db: Reader, turn_id: str | None) -> tuple[object, ...] | None:
    """Identify a turn's thread, apart from any later one with its name. None if it is in none."""
    row = db.one(
        "SELECT s.name, s.source, s.created_at FROM turns t JOIN sessions s ON s.id = t.session_id"
        " WHERE t.id = ? AND t.ref IS NOT NULL",
        ids.turn_row(turn_id or "") or 0,
    )
    return None if row is None else tuple(row)


def stands_in_for(db: Reader, codec: ColumnCodec, turn_id: str, earlier_id: str) -> bool:
    """Whether the chat goes on to a turn from a point before an earlier turn of its thread."""
    row_id, earlier = ids.turn_row(turn_id) or 0, ids.turn_row(earlier_id) or 0
    sql = "SELECT session_id, created_at, role FROM turns WHERE id = ?"
    if (turn := db.one(sql, row_id)) is None:
        return False
    pages = TurnPages(db, codec, turn[0], current=True)
    for _, before in pages.newest_first(pages.key_of(row_id) or END, _PAGE):
        if before == earlier:
            return False
        # Turns that were stored together are one change, such as a history that is sent again.
        if (row := db.one(sql, before)) and row[2] == "user" and row[1] != turn[1]:
            return before < earlier
    # It opens the chat. If the earlier turn never left, that is because the chat was cleared.
    return not pages.is_live(earlier)
