"""The fields of requests. The core's own checks decide; the schema only describes them."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from turnkeep import _check, _json
from turnkeep._backend import Wait
from turnkeep._errors import ValidationError
from turnkeep_backends import wire

DEFAULT_WAIT = 2.0
"""The seconds that a search or a memory read waits for the user's jobs."""


def checked(check: Callable[[Any, str], Any]) -> AfterValidator:
    def validate(value: Any, info: ValidationInfo) -> Any:
        return check(value, info.field_name or "a parameter")

    return AfterValidator(validate)


def lengths(least: int, most: int) -> Any:
    """Describe a string's length without having pydantic refuse lone surrogates to measure it."""
    return Field(json_schema_extra={"minLength": least, "maxLength": most})


def _json_value(value: Any, what: str) -> Any:
    try:
        _json.check(value, what)
    except ValidationError:
        # The core's message gives the path to the fault, which is made of the user's keys.
        raise ValidationError(
            f"{what} must hold only finite numbers, and nest at most {_json.MAX_DEPTH} levels deep"
        ) from None
    return value


def _time(value: Any, info: ValidationInfo) -> datetime | None:
    return _check.when(value, info.field_name or "a time")


def _unquoted(segment: str) -> str:
    # Bytes that are not UTF-8 become surrogates, which the check of a name then refuses.
    return unquote(segment, errors="surrogateescape")


IN_PATH = BeforeValidator(_unquoted)

Name = Annotated[str, lengths(1, _check.MAX_NAME_BYTES), checked(_check.name)]
Label = Annotated[str, lengths(1, _check.MAX_LABEL_BYTES), checked(_check.label)]
Role = Annotated[str, lengths(1, _check.MAX_ROLE_LENGTH), checked(_check.role)]
Seconds = Annotated[float, Field(ge=0), checked(_check.seconds)]
FactText = Annotated[str, lengths(1, _check.MAX_FACT_LENGTH), checked(_check.fact_text)]
Query = Annotated[str, AfterValidator(_check.query)]
Count = Annotated[int, Field(ge=0), checked(_check.count)]
Time = Annotated[
    datetime, PlainValidator(_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
Json = Annotated[Any, checked(_json_value)]
JsonObject = Annotated[dict[str, Any], checked(_json_value)]
Prefix = Annotated[
    list[str], Field(max_length=_check.MAX_NAMESPACE_SEGMENTS), checked(_check.prefix)
]
Namespace = Annotated[
    list[Annotated[str, lengths(1, _check.MAX_NAME_BYTES)]],
    Field(min_length=1, max_length=_check.MAX_NAMESPACE_SEGMENTS),
    AfterValidator(_check.namespace),
]


class Body(BaseModel):
    model_config = ConfigDict(strict=True)


class ForTenant(Body):
    tenant_id: Label


class ForUser(ForTenant):
    user_id: Name


class ForSession(ForUser):
    session_id: Name


class Waiting(Body):
    wait: float = Field(
        default=DEFAULT_WAIT,
        ge=0,
        description=f"Seconds to wait for jobs, cut to {wire.MAX_WAIT:g}.",
    )
    except_session: Name | None = Field(default=None, description="Whose jobs are not waited for.")

    @property
    def job_wait(self) -> Wait:
        return Wait(min(self.wait, wire.MAX_WAIT), self.except_session)


NO_UNKNOWN_FIELDS = ConfigDict(extra="forbid")
"""For deletes, where ignoring a misspelt field would remove more than was meant."""
