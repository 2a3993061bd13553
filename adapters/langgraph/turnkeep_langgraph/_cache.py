"""The cache of node results."""

from __future__ import annotations

import hashlib
import json
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnkeep import DataError, Keep, UnsupportedError, async_twin
from turnkeep.kit import SharedCache, check_keep
from turnkeep_langgraph import _compat
from turnkeep_langgraph._owner import UserOption
from turnkeep_langgraph._runs import user_of_run
from turnkeep_langgraph._values import SerdeOptions, Values

SOURCE = "langgraph-cache"
_MAX_MISSED_KEYS, _MAX_RUNS_PER_KEY = 65_536, 256


class _Miss(NamedTuple):
    key: str
    owner: str | None


class TurnkeepCache(BaseCache[Any]):
    """Node results in the tenant's state, shared by processes and kept over restarts.

    As in LangGraph's own caches, equal inputs share a result whoever asks. A result belongs to the
    user whose run computed it, and goes when that user is erased. One that can no longer be
    rebuilt is a miss.

    Args:
        keep: Where to store. The cache never closes it.
        user: A user, or a function from the run's config to one. By default the user as
            `TurnkeepSaver` finds it, and else the thread's owner.
        serde: A serializer of your own.
    """

    def __init__(
        self, keep: Keep, *, user: UserOption = None, serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self.keep = check_keep(keep)
        self._user = user
        self._codec = SerdeOptions(serde, frozenset() if _compat.STRICT and serde is None else None)
        # Who missed each key. `set` is called from another thread, with no config but with the
        # very key object that missed, and that tells apart two users' runs with equal inputs.
        self._misses: SharedCache[FullKey, deque[_Miss]] = SharedCache(_MAX_MISSED_KEYS)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._get(keys, _compat.config_of_calling_run())

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return await async_twin(self._get)(keys, _compat.config_of_calling_run())

    def _get(self, keys: Sequence[FullKey], config: RunnableConfig | None) -> dict[FullKey, Any]:
        found, missed = {}, []
        for namespace, key in keys:
            full_key = tuple(namespace), key
            if item := self.keep.state.get([_name(namespace)], _name([key]), source=SOURCE):
                with suppress(DataError):
                    found[full_key] = Values(self._codec).unpack(b64decode(item.value["data"]))
            if full_key not in found and _is_node_result(namespace):
                missed.append(full_key)
        if missed and config is None and (self._user is None or callable(self._user)):
            raise UnsupportedError(
                "TurnkeepCache cannot tell whose run is reading it, so erasing that user would "
                "leave the result behind. A wrapper must call it in the thread and task that it "
                "was called in. Otherwise, give it one fixed user=."
            )
        owner = self._owner(config or {}) if missed else None
        for full_key in missed:
            misses = self._misses.setdefault(full_key, deque(maxlen=_MAX_RUNS_PER_KEY))
            misses.append(_Miss(full_key[1], owner))
        return found

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """Store results, each for so many seconds or for good."""
        items = []
        for (namespace, key), (value, ttl) in pairs.items():
            data = Values(self._codec).pack(value, "result")
            owners = self._possible_owners(namespace, key)
            # A result that cannot be erased with its user is better computed again.
            if len(owners) != 1:
                continue
            items.append(
                {
                    "source": SOURCE,
                    "namespace": [_name(namespace)],
                    "key": _name([key]),
                    "value": {"data": b64encode(data).decode()},
                    "text": "",
                    "index": False,
                    "ttl": ttl,
                    "owner": owners[0],
                }
            )
        self.keep.state.put_many(items)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Remove the results in these namespaces, or all of them."""
        if namespaces is None:
            stored = self.keep.state.namespaces(source=SOURCE, limit=None)
        else:
            stored = [(_name(namespace),) for namespace in namespaces]
        for namespace in stored:
            self.keep.state.delete(namespace, source=SOURCE)

    aset = async_twin(set)  # type: ignore[arg-type]
    aclear = async_twin(clear)  # type: ignore[arg-type]

    def _possible_owners(self, namespace: Namespace, key: str) -> list[str | None]:
        if not _is_node_result(namespace):
            return [self._owner(ensure_config())]
        misses = list(self._misses.get((tuple(namespace), key)) or ())
        # Of a step's tasks with equal inputs, LangGraph looks up the key of only one.
        misses = [miss for miss in misses if miss.key is key] or misses
        return list({miss.owner for miss in misses})

    def _owner(self, config: RunnableConfig) -> str | None:
        user = user_of_run(self.keep, config, self._user)
        return user.id if user else None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"TurnkeepCache({self.keep!r})"


def _is_node_result(namespace: Namespace) -> bool:
    return tuple(namespace[:1]) == (_compat.NODE_RESULTS,)


def _name(labels: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(labels)).encode()).hexdigest()[:32]
