"""All that this adapter uses of CrewAI that CrewAI does not promise to keep.

`tests/adapters/crewai/test_compat.py` has a test for each. `TurnkeepCrew` also overrides
`Crew._prepare_tools`, which `test_kickoffs.py` covers. `test_migrate.py` covers its own stores.
"""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from crewai.execution import get_execution_uuid
from crewai.flow.flow import Flow
from crewai.flow.flow_context import current_flow_id
from crewai.flow.persistence.sqlite import _json_default
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, get_scoped_hooks, scoped_hooks
from crewai.llms.base_llm import LLMCallBlockedError
from crewai.memory.types import MemoryRecord

_LANCEDB = "crewai.memory.storage.lancedb_storage"

BLOCKED = HookAborted, LLMCallBlockedError
"""What a run raises when one of its hooks refuses to let it go on."""


def added_hooks(
    hooks: dict[InterceptionPoint, Callable[[Any], None]],
) -> AbstractContextManager[object]:
    """Return a block in whose context these hooks run, after all that already do."""
    scope = {point: get_scoped_hooks(point) for point in InterceptionPoint}
    for point, hook in hooks.items():
        scope[point].append(hook)
    return scoped_hooks(scope)


def in_flow() -> bool:
    """Return whether the caller is within a running flow."""
    return current_flow_id.get() is not None


def current_run() -> str | None:
    """Return the id of the outermost crew or flow that is running, or None."""
    return get_execution_uuid()


def system_prompt_of(flow: Flow[Any]) -> str:
    """Return the system prompt that a conversational flow sends before its messages."""
    return flow._resolve_system_prompt() or ""


def as_flow_json(value: object) -> str:
    """Return a value as `SQLiteFlowPersistence` writes it."""
    return json.dumps(value, default=_json_default)


def is_lancedb(storage: object) -> bool:
    """Importing LanceDB takes seconds, and whoever has such a storage has done so."""
    return _LANCEDB in sys.modules and isinstance(storage, sys.modules[_LANCEDB].LanceDBStorage)


def lancedb_ids(storage: Any) -> list[str]:
    """Return every record's id. `list_records` would load every vector too."""
    return [row["id"] for row in storage._scan_rows(limit=storage.count(), columns=["id"])]


def lancedb_records(storage: Any, ids: Sequence[str]) -> list[MemoryRecord]:
    """Return the records with these ids in one scan, the latest of an id's records last."""
    if storage._table is None:
        return []
    query = storage._table.search().where(sys.modules[_LANCEDB]._id_in_filter(ids)).limit(None)
    rows = sorted(query.to_list(), key=lambda row: row["last_accessed"])
    return list(map(storage._row_to_record, rows))
