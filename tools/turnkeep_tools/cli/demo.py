"""`turnkeep demo`."""

import shlex
from datetime import UTC, datetime, timedelta
from typing import Any

import typer

from turnkeep._connect import resolve_url
from turnkeep._errors import ValidationError
from turnkeep_tools.cli.admin import run_jobs
from turnkeep_tools.cli.options import Schema, Url, engine_if_any, open_keep

_CALL = {"name": "search_flights", "arguments": '{"to": "Rome"}'}
# Each session, how many days ago it was, and its messages.
_SESSIONS: list[tuple[str, int, list[dict[str, Any]]]] = [
    (
        "rome-trip",
        90,
        [
            {"role": "user", "content": "I live in Lisbon. I prefer window seats."},
            {"role": "assistant", "content": "Noted. Where would you like to go?"},
            {"role": "user", "content": "Find me a flight to Rome."},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "1", "type": "function", "function": _CALL}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "TK204 leaves at 09:10."},
            {"role": "assistant", "content": "TK204 leaves at 09:10, and 12A is free."},
        ],
    ),
    (
        "breakfast",
        45,
        [
            {"role": "user", "content": "I'm vegetarian, can you find a cafe? I love coffee."},
            {"role": "assistant", "content": "There is one beside the hotel."},
        ],
    ),
    (
        "spring-plans",
        3,
        [
            {"role": "user", "content": "I moved to Berlin last week."},
            {"role": "assistant", "content": "Then I will search from Berlin. Coffee on board?"},
            {"role": "user", "content": "I hate coffee."},
        ],
    ),
]


def demo(url: Url = None, schema: Schema = None) -> None:
    """Fill a database with a sample user, who has a replaced fact and a contradiction."""
    with open_keep(url, schema, create=True) as keep:
        engine, ann = engine_if_any(keep), keep.user("ann")
        if engine is None or engine.tables.db.one("SELECT 1 FROM users LIMIT 1"):
            raise ValidationError("The demo needs an empty database. Give another: --url demo.db")
        for session, days_ago, messages in _SESSIONS:
            start = datetime.now(UTC) - timedelta(days=days_ago)
            times = (start + timedelta(minutes=i) for i in range(len(messages)))
            ann.history.append(session, [m | {"occurred_at": next(times)} for m in messages])
        ann.state.put(["trips", "rome"], "booking", {"flight": "TK204", "seat": "12A"})
        run_jobs(engine)
        typer.echo(f"Filled {engine!r} with a sample user. Try:\n")
    # A PostgreSQL URL may hold a password.
    at = "" if url is None else f" --url {'URL' if '://' in resolve_url(url) else shlex.quote(url)}"
    for command in ("memories --user ann", "history rome-trip --user ann", "keys create", "serve"):
        typer.echo(f"  turnkeep {command}{at}")
