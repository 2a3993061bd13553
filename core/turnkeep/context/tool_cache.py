"""Results of tools, kept so that a session need not pay for them twice."""

import asyncio
import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import PydanticUserError, TypeAdapter

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._errors import TurnkeepError, ValidationError
from turnkeep.context import tool_values
from turnkeep.threads.thread import Thread
from turnkeep.threads.views import Draft

logger = logging.getLogger("turnkeep")

F = TypeVar("F", bound=Callable[..., Any])

MAX_ENTRIES = 1000
# Removal costs a rewrite over HTTP, so it waits until there is this much to remove.
_REMOVAL_BATCH = 8
# An entry is two records, so that finding the expired ones reads no results.
_TIMES, _RESULT = "tool-times/", "tool-result/"
_MISSING: Any = object()


class ToolCache:
    """Results by tool name and arguments, in any order. It is `Session.tools`.

    `ttl` is in seconds or a timedelta; with None, an entry lasts as long as the session. Past
    1,000 entries the oldest go. `hits` and `misses` count this object's look-ups.
    """

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.hits = self.misses = 0

    def get(self, name: str, arguments: Mapping[str, Any], *, default: Any = None) -> Any:
        """Return a result that JSON can hold, or `default`."""
        result = self._load(_key(name, arguments), None)
        return default if result is _MISSING else result

    def put(
        self,
        name: str,
        arguments: Mapping[str, Any],
        result: Any,
        *,
        ttl: _check.Duration | None = None,
    ) -> None:
        """Store a result. Raise `ValidationError` if JSON would not bring it back the same."""
        self._store(_key(name, arguments), tool_values.encode(result, None), _lifetime(ttl))

    def invalidate(
        self, name: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> int:
        """Remove one entry, a tool's or all, and return how many.

        The `arguments` of a `cached` function include those left at their defaults.
        """
        if name is None and arguments is not None:
            raise ValidationError("arguments need the name of their tool")
        prefix = "" if name is None else _key(name, arguments)

        def remove(draft: Draft) -> int:
            keys = [key.removeprefix(_TIMES) for key, _ in draft.records(_TIMES + prefix)]
            _remove(draft, keys)
            return len(keys)

        return self._thread.update(remove)

    aget = async_twin(get)
    aput = async_twin(put)
    ainvalidate = async_twin(invalidate)

    def cached(
        self,
        *,
        ttl: _check.Duration | None = None,
        name: str | None = None,
        ignore: Iterable[str] = (),
    ) -> Callable[[F], F]:
        """Return a decorator for a sync or async function, which keeps its signature.

        A call that raises is not cached. Nor is a result that would come back changed, from JSON
        or as the annotated return type: that is logged, as is a store that fails, and the call
        goes ahead. `ignore` names parameters to leave out of the key, such as a run context.
        """
        lifetime, ignored = _lifetime(ttl), frozenset(_check.names(ignore, "ignore"))

        def decorate(function: F) -> F:
            tool = _Tool(self, function, name, ignored, lifetime)

            @functools.wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                key, result = tool.look_up(args, kwargs)
                if result is _MISSING:
                    tool.keep(key, result := function(*args, **kwargs))
                return result

            @functools.wraps(function)
            async def acall(*args: Any, **kwargs: Any) -> Any:
                key, result = await asyncio.to_thread(tool.look_up, args, kwargs)
                if result is _MISSING:
                    result = await function(*args, **kwargs)
                    await asyncio.to_thread(tool.keep, key, result)
                return result

            return cast(F, acall if inspect.iscoroutinefunction(function) else call)

        return decorate

    def _load(self, key: str, adapter: TypeAdapter[Any] | None) -> Any:
        with self._thread.read() as view:
            found = view.get_many([_TIMES + key, _RESULT + key])
            if len(found) == 2 and _is_live(found[_TIMES + key], time.time()):
                try:
                    result = tool_values.decode(found[_RESULT + key], adapter)
                except ValueError:
                    pass  # The tool's return type has changed since.
                else:
                    self.hits += 1
                    return result
            self.misses += 1
        return _MISSING

    def _store(self, key: str, record: bytes, lifetime: float | None) -> None:
        with self._thread.write() as draft:
            now = time.time()
            others = {k.removeprefix(_TIMES): times for k, times in draft.records(_TIMES)}
            others.pop(key, None)
            live = sorted((t["stored"], k) for k, t in others.items() if _is_live(t, now))
            if len(live) >= MAX_ENTRIES:
                del live[: len(live) - MAX_ENTRIES + _REMOVAL_BATCH]
            if len(stale := others.keys() - {k for _, k in live}) >= _REMOVAL_BATCH:
                _remove(draft, stale)
            expires = None if lifetime is None else now + lifetime
            draft.put(_TIMES + key, {"stored": now, "expires": expires})
            draft.put(_RESULT + key, record)


class _Tool:
    """A function's use of the cache, which never makes a call fail."""

    def __init__(
        self,
        cache: ToolCache,
        function: Callable[..., Any],
        name: str | None,
        ignored: frozenset[str],
        lifetime: float | None,
    ) -> None:
        self._name = getattr(function, "__name__", "<") if name is None else name
        if name is None and self._name.startswith("<"):
            raise ValidationError("A lambda, a partial or a callable object needs name=")
        _check.name(self._name, "name")
        self._signature = inspect.signature(function)
        if unknown := ignored - self._signature.parameters.keys():
            raise ValidationError(f"{self._name} has no parameter {min(unknown)!r} to ignore")
        self._cache = cache
        self._function = function
        self._ignored = ignored
        self._lifetime = lifetime

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        # Not before the first call: the annotation may name a class that is defined later.
        try:
            return TypeAdapter(get_type_hints(self._function, include_extras=True)["return"])
        except (KeyError, NameError, TypeError, PydanticUserError):
            return None

    def look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str | None, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {k: v for k, v in bound.arguments.items() if k not in self._ignored}
        try:
            key = _key(self._name, arguments)
            return key, self._cache._load(key, self._adapter)
        except TurnkeepError as error:
            logger.warning("The tool %s runs without its cache: %s", self._name, error)
            return None, _MISSING

    def keep(self, key: str | None, result: Any) -> None:
        if key is None or isinstance(result, BaseException):
            return
        try:
            self._cache._store(key, tool_values.encode(result, self._adapter), self._lifetime)
        except TurnkeepError as error:
            logger.warning("A result of the tool %s was not cached: %s", self._name, error)


def _key(name: str, arguments: Mapping[str, Any] | None) -> str:
    """Return an entry's key or, with no arguments, what a tool's keys start with."""
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ValidationError(f"arguments must be a dict, not {type(arguments).__name__}")
    tool = tool_values.digest(_check.name(name, "name"))
    return f"{tool}/{'' if arguments is None else tool_values.digest(dict(arguments))}"


def _lifetime(ttl: _check.Duration | None) -> float | None:
    return None if ttl is None else _check.seconds(ttl, "ttl")


def _is_live(times: Mapping[str, Any], now: float) -> bool:
    return times["expires"] is None or bool(now < times["expires"])


def _remove(draft: Draft, keys: Iterable[str]) -> None:
    draft.delete([prefix + key for key in keys for prefix in (_TIMES, _RESULT)])
