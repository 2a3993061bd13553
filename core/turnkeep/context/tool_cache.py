"""Results of tools, kept so that a session need not pay for them twice."""

import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast, get_type_hints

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
_ENTRY, _RESULT = "tool-entry/", "tool-result/"
_MISSING: Any = object()


class _Call(NamedTuple):
    key: str
    arguments: list[str]
    """A digest of each name and value."""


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
        result = self._load(_call(name, arguments), None)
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
        self._store(_call(name, arguments), tool_values.encode(result, None), _lifetime(ttl))

    def invalidate(
        self, name: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> int:
        """Remove all entries, a tool's, or those of its calls that had these arguments.

        A call may have had other arguments too, such as defaults. Return how many were removed.
        """
        if name is None and arguments is not None:
            raise ValidationError("arguments need the name of their tool")
        prefix = "" if name is None else _prefix(name)
        wanted = set(() if name is None or arguments is None else _call(name, arguments).arguments)

        def remove(draft: Draft) -> int:
            keys = [
                key.removeprefix(_ENTRY)
                for key, entry in draft.records(_ENTRY + prefix)
                if wanted.issubset(entry["arguments"])
            ]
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
                key, result = await async_twin(tool.look_up)(args, kwargs)
                if result is _MISSING:
                    result = await function(*args, **kwargs)
                    await async_twin(tool.keep)(key, result)
                return result

            is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
            return cast(F, acall if is_async else call)

        return decorate

    def _load(self, call: _Call, adapter: TypeAdapter[Any] | None) -> Any:
        with self._thread.read() as view:
            found = view.get_many([_ENTRY + call.key, _RESULT + call.key])
            if len(found) == 2 and _is_live(found[_ENTRY + call.key], time.time()):
                try:
                    result = tool_values.decode(found[_RESULT + call.key], adapter)
                except ValueError:
                    pass  # The tool's return type has changed since.
                else:
                    self.hits += 1
                    return result
            self.misses += 1
        return _MISSING

    def _store(self, call: _Call, record: bytes, lifetime: float | None) -> None:
        with self._thread.write() as draft:
            now = time.time()
            others = {k.removeprefix(_ENTRY): entry for k, entry in draft.records(_ENTRY)}
            others.pop(call.key, None)
            live = sorted((t["stored"], k) for k, t in others.items() if _is_live(t, now))
            if len(live) >= MAX_ENTRIES:
                del live[: len(live) - MAX_ENTRIES + _REMOVAL_BATCH]
            if len(stale := others.keys() - {k for _, k in live}) >= _REMOVAL_BATCH:
                _remove(draft, stale)
            expires = None if lifetime is None else now + lifetime
            entry = {"stored": now, "expires": expires, "arguments": call.arguments}
            draft.put(_ENTRY + call.key, entry)
            draft.put(_RESULT + call.key, record)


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
        if not callable(function):
            raise ValidationError(
                f"cached takes a function, not a {type(function).__name__}: "
                "put it below the framework's own decorator"
            )
        self._name = getattr(function, "__name__", "<") if name is None else name
        if name is None and self._name.startswith("<"):
            raise ValidationError("A lambda, a partial or a callable object needs name=")
        _check.name(self._name, "name")
        self._signature = inspect.signature(function)
        if unknown := ignored - self._signature.parameters.keys():
            raise ValidationError(f"{self._name} has no parameter {min(unknown)!r} to ignore")
        parameters = self._signature.parameters.values()
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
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

    def look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Call | None, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {k: v for k, v in bound.arguments.items() if k not in self._ignored}
        # What `**kwargs` gathered goes by its own names, as in `get` and `invalidate`.
        if self._rest in arguments and arguments[self._rest].keys().isdisjoint(arguments):
            arguments.update(arguments.pop(self._rest))
        try:
            call = _call(self._name, arguments)
            return call, self._cache._load(call, self._adapter)
        except TurnkeepError as error:
            logger.warning("The tool %s runs without its cache: %s", self._name, error)
            return None, _MISSING

    def keep(self, call: _Call | None, result: Any) -> None:
        if call is None or isinstance(result, BaseException):
            return
        try:
            self._cache._store(call, tool_values.encode(result, self._adapter), self._lifetime)
        except TurnkeepError as error:
            logger.warning("A result of the tool %s was not cached: %s", self._name, error)


def _prefix(name: str) -> str:
    return f"{tool_values.digest(_check.name(name, 'name'))}/"


def _call(name: str, arguments: Mapping[str, Any]) -> _Call:
    if not isinstance(arguments, Mapping):
        raise ValidationError(f"arguments must be a dict, not {type(arguments).__name__}")
    digests = sorted(map(tool_values.digest, arguments.items()))
    # Short digests will do for `invalidate`: a clash only removes an entry early.
    return _Call(_prefix(name) + tool_values.digest(digests), [digest[:8] for digest in digests])


def _lifetime(ttl: _check.Duration | None) -> float | None:
    return None if ttl is None else _check.seconds(ttl, "ttl")


def _is_live(entry: Mapping[str, Any], now: float) -> bool:
    return entry["expires"] is None or bool(now < entry["expires"])


def _remove(draft: Draft, keys: Iterable[str]) -> None:
    draft.delete([prefix + key for key in keys for prefix in (_ENTRY, _RESULT)])
