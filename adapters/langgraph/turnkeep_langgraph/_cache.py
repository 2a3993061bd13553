"""The cache of node results."""

from __future__ import annotations

import asyncio
import hashlib
import inspect
import json
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnkeep import DataError, Keep, async_twin
from turnkeep_langgraph import _beta
from turnkeep_langgraph._beta import CHECKPOINTER_KEY
from turnkeep_langgraph._owner import UserOption, checked_keep
from turnkeep_langgraph._runs import user_of_run
from turnkeep_langgraph._values import Codec, Values

SOURCE = "langgraph-cache"
_MAX_MISSES = 16_384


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
        self.keep = checked_keep(keep)
        self._user = user
        self._codec = Codec(serde, frozenset() if _beta.STRICT and serde is None else None)
        # A result is set from another thread, with the very key object that missed. That object
        # tells apart two users' runs with equal inputs, and is held so that its id stays unique.
        self._misses: OrderedDict[int, tuple[str, str | None]] = OrderedDict()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._get(keys, _calling_run())

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return await asyncio.to_thread(self._get, keys, _calling_run())

    def _get(self, keys: Sequence[FullKey], config: RunnableConfig) -> dict[FullKey, Any]:
        found, missed = {}, []
        for namespace, key in keys:
            full_key = tuple(namespace), key
            if item := self.keep.state.get([_name(namespace)], _name([key]), source=SOURCE):
                with suppress(DataError):
                    found[full_key] = Values(self._codec).unpack(b64decode(item.value["data"]))
            if full_key not in found:
                missed.append(key)
        owner = self._owner(config) if missed else None
        for key in missed:
            self._misses[id(key)] = key, owner
        while len(self._misses) > _MAX_MISSES + len(missed):
            self._misses.popitem(last=False)
        return found

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        """Store results, each for so many seconds or for good."""
        items = []
        for (namespace, key), (value, ttl) in pairs.items():
            data = Values(self._codec).pack(value, "result")
            _, owner = self._misses.get(id(key)) or (key, self._owner(ensure_config()))
            items.append(
                {
                    "source": SOURCE,
                    "namespace": [_name(namespace)],
                    "key": _name([key]),
                    "value": {"data": b64encode(data).decode()},
                    "text": "",
                    "index": False,
                    "ttl": ttl,
                    "owner": owner,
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

    def _owner(self, config: RunnableConfig) -> str | None:
        user = user_of_run(self.keep, config, self._user)
        return user.id if user else None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"TurnkeepCache({self.keep!r})"


def _calling_run() -> RunnableConfig:
    """Return the config of the run that is reading the cache.

    LangGraph hands a cache no config and sets no context for it. Its loop, which has both the
    config and the saver, is the caller, or the caller of a subclass or a wrapper.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("match_cached_writes", "amatch_cached_writes"):
            loop = frame.f_locals["self"]
            return {
                "configurable": loop.config["configurable"] | {CHECKPOINTER_KEY: loop.checkpointer}
            }
    return ensure_config()


def _name(labels: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(labels)).encode()).hexdigest()[:32]
