"""Python values to and from stored data. Loading imports nothing and uses no pickle."""

import math
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, ClassVar

from turnkeep._classes import LOCAL, class_name, class_named
from turnkeep._errors import DataError, ValidationError
from turnkeep.kit.value_kinds import KINDS, Kind

_MAX_DEPTH = 255
# Python prints and parses no integer of more than 4,300 digits.
_HUGE = 2**14_000


class UnstorableError(Exception):
    """Gathers the path to a value that cannot be stored, on its way out of an encoder."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.steps: list[Any] = []

    def under(self, step: Any) -> "UnstorableError":
        self.steps.append(step)
        return self

    def at(self, name: str) -> ValidationError:
        path = "".join(f"[{step!r:.60}]" for step in self.steps[::-1][:20])
        return ValidationError(f"{name}{path} {self.problem}")


class ValueCodec:
    """Values as JSON, in which what JSON lacks is `{"$": kind, "v": parts, "class": name}`.

    Every such object is read back as it is encoded, and refused if that fails. Subclass the codec
    to add `kinds`, or to change a step. An instance is for one thread at a time.
    """

    kinds: ClassVar[dict[str, Kind]] = KINDS
    """A subclass lists its own, which come before the others or replace those of their name."""

    classes = True
    """Whether the user's objects keep their classes. If not, they come back as their parts."""
    depth = 0
    """How many lists and dicts are around the value that is being lowered."""
    open_objects = 0
    """How many objects are around it."""

    def __init_subclass__(cls) -> None:
        inherited = getattr(cls.__base__, "kinds", KINDS)
        cls.kinds = {"enum": KINDS["enum"]} | cls.kinds | inherited | cls.kinds

    def encode(self, value: Any, name: str) -> Any:
        """Return `value` as JSON, or raise `ValidationError` with the path from `name`."""
        try:
            return self.lower(value)
        except UnstorableError as fault:
            raise fault.at(name) from None
        except RecursionError:
            raise ValidationError(f"{name} is nested too deeply, or contains itself") from None

    def decode(self, data: Any) -> Any:
        """Undo `encode`. Raise `DataError` for a class that is not imported, or no longer fits."""
        if isinstance(data, list):
            return [*map(self.decode, data)]
        if not isinstance(data, dict):
            return data
        if "$" in data:
            return self.read_object(data)
        return dict(zip(data, map(self.decode, data.values()), strict=True))

    def lower(self, value: Any, key: Any = "") -> Any:
        """Return the stored form of a value, which its container holds under `key`."""
        cls = type(value)
        if value is None or cls in (str, bool) or (cls is float and math.isfinite(value)):
            return value
        if isinstance(value, str) and not isinstance(value, Enum):
            return str.__str__(value)
        if isinstance(value, int) and not isinstance(value, Enum) and abs(value) < _HUGE:
            return int(value)
        if isinstance(value, list):
            return self.lower_each(enumerate(value))
        if isinstance(value, dict) and "$" not in value and all(type(k) is str for k in value):
            return dict(zip(value, self.lower_each(value.items()), strict=True))
        return self.lower_object(value, key)

    def lower_each(self, children: Iterable[tuple[Any, Any]]) -> list[Any]:
        """Lower the values of `(key, value)` pairs."""
        if self.depth > _MAX_DEPTH:
            raise UnstorableError("is nested too deeply, or contains itself")
        lowered = []
        self.depth += 1
        try:
            for key, child in children:
                lowered.append(self.lower(child, key))
        except UnstorableError as fault:
            raise fault.under(key) from None
        finally:
            self.depth -= 1
        return lowered

    def lower_object(self, value: Any, key: Any) -> Any:
        """Lower a value by its kind, or if it has none, its `substitute`."""
        try:
            kind = _kind_of(type(self), type(value))  # type: ignore[arg-type]
            parts = self.kinds[kind].parts(value)
        except (LookupError, ValueError, TypeError):
            return self.lower(self.substitute(value), key)
        name = class_name(type(value)) if self.kinds[kind].named else None
        if name and not self.stores_class(name):
            return self.lower(tuple(value) if kind == "namedtuple" else parts, key)
        self.open_objects += 1
        try:
            stored = self.write_object(kind, name, self.lower(parts, key))
        finally:
            self.open_objects -= 1
        if not self.open_objects:
            try:
                self.read_back(stored)
            except DataError as error:
                problem = f"is of type {type(value).__name__}, and would not load again. {error}"
                raise UnstorableError(problem) from None
        return stored

    def substitute(self, value: Any) -> Any:
        """Return what to store for a value that has no kind. By default it is refused."""
        raise UnstorableError(f"is of type {type(value).__name__}, which cannot be stored")

    def stores_class(self, name: str) -> bool:
        """By default a class that was made in a function is left out: a restart may lack it."""
        return self.classes and LOCAL not in name

    def write_object(self, kind: str, name: str | None, parts: Any) -> Any:
        """Return the stored form of an object, given its lowered parts."""
        return {"$": kind, "v": parts} | ({"class": name.split(":", 1)} if name else {})

    def read_object(self, stored: Any) -> Any:
        name = ":".join(stored["class"]) if "class" in stored else None
        return self.build(stored["$"], name, self.decode(stored.get("v")))

    def read_back(self, stored: Any) -> None:
        """Raise `DataError` if what `write_object` returned would not load."""
        self.read_object(stored)

    def build(self, kind: str, name: str | None, parts: Any) -> Any:
        """Return a value from its kind, the name of its class, and its decoded parts."""
        try:
            if not (found := self.kinds[kind]).named:
                return found.build(parts)
            if found.includes(cls := class_named(name or "", self.check_class)):
                return found.build(cls, parts)
            cause = f"it is no longer of kind {kind!r}"
        except DataError:
            raise
        except Exception as error:
            # Its text may quote the stored values.
            cause = type(error).__name__
        raise DataError(f"A stored {name or kind!r} could not be rebuilt ({cause}).")

    def check_class(self, cls: Any) -> None:
        """Raise `DataError` if a class that stored data names may not be used."""


@lru_cache(1024)
def _kind_of(codec: type[ValueCodec], cls: type) -> str:
    return next((name for name, kind in codec.kinds.items() if kind.includes(cls)), "")
