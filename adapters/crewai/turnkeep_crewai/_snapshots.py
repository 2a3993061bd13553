"""A flow's state as a record, in which the lists that only grow are stored once.

A snapshot is `{"fields": the rest of the state, "messages": list, "logs": [[path, list], ...]}`,
where a list is a handle from `Draft.save_list`. Messages are turns. The entries of a conversation's
`events` and `agent_threads` are not part of its transcript, so each is a record under its hash.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from crewai.flow.conversational import ConversationState
from crewai.hooks import ToolCallHookContext
from pydantic import BaseModel

from turnkeep import DataError, Draft, ValidationError, View
from turnkeep_crewai import _turns, _values

Snapshot = dict[str, Any]
State = dict[str, Any]

_ENTRY = "entry/"


def pack(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(
        "utf-8", "surrogatepass"
    )


def unpack(data: bytes | None) -> Any:
    try:
        return None if data is None else json.loads(data.decode("utf-8", "surrogatepass"))
    except ValueError:
        raise DataError("A flow's stored state is damaged.") from None


def encode_state(state: State | BaseModel) -> State:
    if not isinstance(state, dict | BaseModel):
        raise ValidationError(
            f"state_data must be a dict or a Pydantic model, not {type(state).__name__}"
        )
    # A copy, because the flow's other methods may be running.
    fields: State = _values.encode(dict(state) if isinstance(state, dict) else state, "state")
    return fields


def _is_conversation(fields: State) -> bool:
    return fields.keys() >= ConversationState.model_fields.keys()


def _logs(fields: State) -> Iterator[tuple[list[str], list[Any]]]:
    """Yield the path and entries of each list in which a conversation keeps its private work."""
    if _is_conversation(fields):
        threads = fields["agent_threads"]
        by_agent = threads.items() if _values.is_plain_dict(threads) else ()
        logs = [(["agent_threads", name], entries) for name, entries in by_agent]
        for path, entries in [(["events"], fields["events"]), *logs]:
            if entries and isinstance(entries, list):
                yield path, entries


def _place(fields: State, path: list[str], entries: list[Any]) -> None:
    (fields if len(path) == 1 else fields[path[0]])[path[-1]] = entries


def save(
    draft: Draft,
    fields: State,
    base: Snapshot | None,
    authorship: _turns.Authorship,
    calls: list[ToolCallHookContext],
) -> Snapshot:
    """Add what `base` lacks to the draft, and return the snapshot. This takes `fields` apart."""
    snapshot: Snapshot = {"fields": fields, "messages": None, "logs": []}
    base = base or snapshot.copy()
    if _turns.is_transcript(messages := fields.get("messages")):
        known = draft.load_list(base["messages"]) if base["messages"] else []
        typed = _is_conversation(fields)
        refs = _turns.store(draft, messages, known, authorship, calls, typed=typed)
        snapshot["messages"] = draft.save_list(refs, base=base["messages"])
        fields["messages"] = []
    elif base["messages"]:
        draft.clear_chat()

    handles = {tuple(path): handle for path, handle in base["logs"]}
    for path, entries in list(_logs(fields)):
        handle = handles.get(tuple(path))
        stored, names = set(draft.load_list(handle) if handle else ()), []
        for data in map(pack, entries):
            names.append(hashlib.sha256(data).hexdigest()[:32])
            if names[-1] not in stored:
                draft.put(_ENTRY + names[-1], data)
        snapshot["logs"] = [*snapshot["logs"], [path, draft.save_list(names, base=handle)]]
        _place(fields, path, [])
    return snapshot


def load(view: View, snapshot: Snapshot) -> State:
    fields = unpack(pack(snapshot["fields"]))
    if handle := snapshot["messages"]:
        turns = view.turns(view.load_list(handle))
        fields["messages"] = [_turns.message(t, typed=_is_conversation(fields)) for t in turns]
    for path, handle in snapshot["logs"]:
        keys = [_ENTRY + name for name in view.load_list(handle)]
        found = view.get_many(set(keys))
        if len(found) < len(set(keys)):
            raise DataError("A flow's stored state refers to an entry that is gone.")
        _place(fields, path, [unpack(found[key]) for key in keys])
    state: State = _values.decode(fields)
    return state
