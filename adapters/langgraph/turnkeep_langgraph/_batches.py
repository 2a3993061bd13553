"""A batch of store operations, checked, with the texts that it needs embedded."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from langgraph.store.base import (
    IndexConfig,
    Op,
    PutOp,
    SearchOp,
    get_text_at_path,
    validate_op_namespace,
)

from turnkeep import ValidationError

Vector: TypeAlias = Sequence[float]


class Batch:
    def __init__(self, ops: Iterable[Op], index: IndexConfig | None) -> None:
        self.ops = list(ops)
        self._index = index or {}
        for op in self.ops:
            if not isinstance(op, Op):
                raise ValidationError(f"A batch holds store operations, not {type(op).__name__}")
            validate_op_namespace(op)

        last = {(tuple(op.namespace), op.key): op for op in self.ops if isinstance(op, PutOp)}
        self.deletes = [op for op in last.values() if op.value is None]
        puts = [_checked(op) for op in last.values() if op.value is not None]
        self.puts = [(op, self._texts(op)) for op in puts]
        """Each put with the texts to find it by, or None to leave that to the store."""

        self.documents = list(dict.fromkeys(text for _, texts in self.puts for text in texts or ()))
        queries = (op.query for op in self.ops if isinstance(op, SearchOp) and op.query)
        self.queries = list(dict.fromkeys(queries))
        self.document_vectors: dict[str, Vector] = {}
        self.query_vectors: dict[str, Vector] = {}

    def _texts(self, op: PutOp) -> list[str] | None:
        if op.index is False:
            return []
        paths = (self._index.get("fields") or None) if op.index is None else op.index
        if paths is None and self._index.get("embed") is None:
            return None
        if isinstance(paths, str | bool):
            raise ValidationError("The fields to index must be a list of paths")
        paths = ["$"] if paths is None else paths
        return [text for path in paths for text in get_text_at_path(op.value, path)]

    def embedded(self, documents: Sequence[Vector], queries: Sequence[Vector]) -> None:
        """Take the vectors of `documents` and of `queries`."""
        if len(documents) != len(self.documents):
            raise ValidationError(
                f"embed gave {len(documents)} vectors for {len(self.documents)} texts"
            )
        dims = self._index.get("dims")
        for vector in (*documents, *queries) if dims else ():
            if len(vector) != dims:
                raise ValidationError(f"embed gave {len(vector)} dimensions, but dims is {dims}")
        self.document_vectors = dict(zip(self.documents, documents, strict=True))
        self.query_vectors = dict(zip(self.queries, queries, strict=True))


def _checked(op: PutOp) -> PutOp:
    if op.ttl is not None and not (isinstance(op.ttl, int | float) and op.ttl >= 0):
        raise ValidationError("ttl must be a number of minutes, 0 or more")
    return op._replace(value=as_json(op.value, "value"))


def as_json(value: Any, what: str) -> Any:
    """Return what LangGraph's SQL stores would give back for `value`.

    What none of them takes is left as it is, for the core to refuse by its path.
    """
    try:
        return _plain(value)
    except RecursionError:
        raise ValidationError(f"{what} is nested too deeply, or contains itself") from None


def _plain(value: Any) -> Any:
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_key(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child) for child in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _plain(getattr(value, name)) for name in names if not name.startswith("_")}
    return value


def _key(key: Any) -> Any:
    return json.dumps(key) if key is None or isinstance(key, int | float) else key
