"""Task state that an agent keeps as a Pydantic model."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Generic, TypeVar

import pydantic
from pydantic import BaseModel, Field

from turnkeep import _check, _json
from turnkeep._async import async_twin
from turnkeep._brief import Line
from turnkeep._errors import DataError, ValidationError
from turnkeep.context.excerpts import pointer
from turnkeep.context.notes import SCRATCHPAD
from turnkeep.threads.thread import Thread
from turnkeep.threads.views import Draft, View

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 32 * 2**10
_PREFIX = "scratchpad/"
# Earlier turns' notes go on showing the scratchpad as it was then, so each state that is replaced
# is kept as text, under its digest.
_EARLIER = "scratchpad-earlier/"
_EMPTY = "The scratchpad is now empty."


class Scratchpad(Generic[Model]):
    """One role's state in a session. Get one from `Session.scratchpad`."""

    def __init__(self, thread: Thread, model: type[Model], role: str | None) -> None:
        self._thread = thread
        self._model = check_model(model)
        self._role = "" if role is None else _check.label(role, "role")
        self._key = _PREFIX + self._role
        self._earlier = f"{_EARLIER}{pointer(self._role)}/"

    def get(self) -> Model:
        """Return the state, which starts as the model's defaults."""
        with self._thread.read() as view:
            state = self._load(view)
        return self._validate({}) if state is None else state

    def update(
        self, change: Callable[[Model], Mapping[str, Any]] | None = None, /, **fields: Any
    ) -> Model:
        """Set some fields and return the new state. Concurrent updates to others are kept.

        To build on a field's value, as in adding to a list, pass a function from the state to the
        fields to set: it runs again if another writer came first. Raise `ValidationError`, and
        store nothing, unless the result is valid and at most 32 KiB as JSON.
        """
        if change is not None and not callable(change):
            raise ValidationError("update takes fields by name, or a function that returns them")
        return self._update(change, fields, strict=None)

    def clear(self) -> None:
        """Go back to the model's defaults. Earlier states leave the prompt too."""

        def commit(draft: Draft) -> None:
            draft.delete([*draft.get_many([self._key]), *dict(draft.records(self._earlier))])

        self._thread.update(commit)

    def render(self) -> str:
        """Return the state as a line for each field that is not empty, or ""."""
        with self._thread.read() as view:
            return self._render(view.get(self._key))

    aget = async_twin(get)
    aupdate = async_twin(update)
    aclear = async_twin(clear)
    arender = async_twin(render)

    def tool(self) -> Callable[..., str]:
        """Return a function with the model's fields as parameters, for an agent to call."""
        return tool(self._model, lambda: self)

    def _line(self) -> Line | None:
        """Return the state as last read, as a line for a note; None if it has never held any."""
        with self._thread.read(cached=True) as view:
            stored = view.get(self._key)
        text = self._render(stored)
        return _line(text or _EMPTY) if text or stored is not None else None

    def _lines(self, refs: Iterable[str]) -> dict[str, Line]:
        """Return those of the states that this role's scratchpad is in, or has been in."""
        with self._thread.read(cached=True) as view:
            earlier = view.get_many(self._earlier + ref.partition(":")[2] for ref in refs)
            texts = [*earlier.values(), self._render(view.get(self._key)), _EMPTY]
        return {line.ref: line for line in map(_line, texts)}

    def _render(self, stored: dict[str, Any] | None) -> str:
        if stored is None and not any(f.is_required() for f in self._model.model_fields.values()):
            stored = self._validate({}).model_dump(mode="json", by_alias=False)
        return render(self._role, stored or {})

    def _update(
        self,
        change: Callable[[Model], Mapping[str, Any]] | None,
        fields: Mapping[str, Any],
        strict: bool | None,
    ) -> Model:
        def commit(draft: Draft) -> Model:
            old, changes = self._load(draft), dict(fields)
            if change is not None:
                derived = change(self._validate({}) if old is None else old)
                if not isinstance(derived, Mapping):
                    raise ValidationError("The function must return a dict of the fields to set")
                changes |= derived
            unknown = changes.keys() - self._model.model_fields.keys()
            if unknown and self._model.model_config.get("extra") != "allow":
                raise ValidationError(f"{self._model.__name__} has no field {min(unknown)!r:.60}")
            state = self._validate(dict(old or ()) | changes, strict)
            # Fields that this model lacks belong to another version of it.
            stored = draft.get(self._key)
            if (record := (stored or {}) | self._dump(state)) != stored:
                if (size := len(_json.encode_checked(record, "scratchpad"))) > MAX_BYTES:
                    raise ValidationError(
                        f"The scratchpad would be {size:,} bytes; the limit is {MAX_BYTES:,}"
                    )
                draft.put(self._key, record)
                if text := self._render(stored):
                    draft.put(self._earlier + pointer(text), text)
            return state

        return self._thread.update(commit)

    def _validate(self, fields: dict[str, Any], strict: bool | None = None) -> Model:
        try:
            return self._model.model_validate(fields, strict=strict, by_name=True)
        except pydantic.ValidationError as error:
            raise ValidationError(f"The scratchpad is not valid: {_problems(error)}") from None

    def _parse(self, record: Any) -> Model:
        try:
            return self._model.model_validate_json(json.dumps(record), by_name=True, by_alias=False)
        except pydantic.ValidationError as error:
            # Pydantic's parser refuses a lone surrogate, though its models hold one.
            if error.errors()[0]["type"] != "json_invalid":
                raise
        return self._model.model_validate(record, strict=False, by_name=True, by_alias=False)

    def _dump(self, state: Model) -> dict[str, Any]:
        try:
            record = state.model_dump(mode="json", by_alias=False, round_trip=True)
            back = dict(self._parse(record))
        except (ValueError, TypeError):
            raise ValidationError("The scratchpad holds a value that JSON cannot hold") from None
        for name, value in state:
            if back.get(name) != value:
                raise ValidationError(f"The scratchpad's {name!r} would not come back from JSON")
        return record

    def _load(self, view: View) -> Model | None:
        if (record := view.get(self._key)) is None:
            return None
        try:
            return self._parse(record)
        except pydantic.ValidationError as error:
            raise DataError(
                f"The stored scratchpad does not fit {self._model.__name__} ({_problems(error)}). "
                "Use the model that wrote it or another role, or clear it."
            ) from None

    def __repr__(self) -> str:
        return f"Scratchpad({self._model.__name__}, role={self._role or None!r})"


def _line(text: str) -> Line:
    return Line(ref=f"{SCRATCHPAD}:{pointer(text)}", heading="", text=text)


def check_model(model: type[Model]) -> type[Model]:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ValidationError("A scratchpad's model must be a subclass of pydantic.BaseModel")
    return model


def stored_pads(thread: Thread, role: str | None) -> dict[str, dict[str, Any]]:
    """Return the fields of one role's scratchpad, or of all, by role."""
    with thread.read() as view:
        if role is None:
            records = dict(view.records(_PREFIX))
        else:
            records = view.get_many([_PREFIX + _check.label(role, "role")])
    return {key.removeprefix(_PREFIX): record for key, record in records.items()}


def as_text(value: Any) -> str:
    # Text with a line break is quoted, so that it cannot pass for another field.
    return value if isinstance(value, str) and value.isprintable() else _json.text(value)


def render(role: str, fields: Mapping[str, Any]) -> str:
    lines = [f"{name}: {as_text(v)}" for name, v in fields.items() if v not in (None, "", [], {})]
    return "\n".join([f"Scratchpad ({role}):" if role else "Scratchpad:", *lines]) if lines else ""


def tool(model: type[Model], pad: Callable[[], Scratchpad[Model]]) -> Callable[..., str]:
    """Return the tool that updates `pad()`. A refusal is its answer, so the agent can try again."""

    def update_scratchpad(**fields: Any) -> str:
        """Record your progress on the task in the scratchpad, which later turns show you.

        Give only the fields to change. Each replaces the old value whole.
        """
        given = {name: value for name, value in fields.items() if value is not None}
        # Some frameworks drop a misspelt argument without a word.
        if not given:
            return f"Error: nothing was changed. The fields are {', '.join(model.model_fields)}."
        try:
            pad()._update(None, given, strict=False)
        except ValidationError as error:
            return f"Error: nothing was changed. {error}"
        return "The scratchpad is updated."

    optional: Any = type(None)
    hints: dict[str, Any] = {
        name: Annotated[field.annotation | optional, Field(description=field.description)]
        for name, field in model.model_fields.items()
    }
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in hints.items()
    ]
    update_scratchpad.__annotations__ = hints | {"return": str}
    vars(update_scratchpad)["__signature__"] = inspect.Signature(parameters, return_annotation=str)
    return update_scratchpad


def _problems(error: pydantic.ValidationError) -> str:
    """Return where and why, without the values."""
    found = error.errors(include_input=False)[:5]
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'model'}: {e['msg']}" for e in found)
