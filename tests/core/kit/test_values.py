import enum
import ipaddress
import json
import re
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, HttpUrl, model_serializer

from turnkeep import DataError, ValidationError
from turnkeep.kit import Kind, ValueCodec

T = TypeVar("T")


class Cabin(enum.IntEnum):
    FIRST = 1


class Seat(NamedTuple):
    held: Any


@dataclass(frozen=True)
class Bag:
    held: Any


class Row(BaseModel):
    n: int


class Page(BaseModel, Generic[T]):
    item: T


class Code(BaseModel):
    @model_serializer
    def as_text(self):
        return "code"


@dataclass
class Job:
    result: int = field(init=False)


def stored_and_loaded(value):
    text = json.dumps(ValueCodec().encode(value, "value"), allow_nan=False, ensure_ascii=False)
    return ValueCodec().decode(json.loads(text))


zones = st.sampled_from([None, UTC, ZoneInfo("Europe/Berlin"), ZoneInfo("Australia/Lord_Howe")])
atoms = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(max_size=4)),
    *(st.dates(), st.datetimes(timezones=zones), st.times(timezones=zones), st.timedeltas()),
    *(st.uuids(), st.decimals(allow_nan=False), st.ip_addresses()),
    st.text(st.characters(exclude_categories=()), max_size=4),
    st.sampled_from(["$", Cabin.FIRST, Path("a"), PureWindowsPath("c:/"), re.compile(b"a", re.I)]),
    st.sampled_from([np.int8(1), ipaddress.ip_interface("10.0.0.1/8"), HttpUrl("https://a.test")]),
)
keys = st.recursive(atoms, lambda key: st.tuples(key) | key.map(Bag), max_leaves=2)
values = st.recursive(
    atoms | st.sets(keys, max_size=1) | st.just(AnyUrl("s3://b")),
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.dictionaries(keys, inner, max_size=2)),
        *(inner.map(Seat), inner.map(Bag), inner.map(lambda item: deque([item], 2))),
    ),
    max_leaves=6,
)


@given(st.lists(values, min_size=3, max_size=3))
def test_any_value_comes_back_with_its_exact_types(value):
    assert repr(stored_and_loaded(value)) == repr(value)


@pytest.mark.parametrize(
    ("hint", "item"),
    [
        (Row, Row(n=1)),
        (Page[Row], Page[Row](item=Row(n=1))),
        (dict[str, list[Row | None]], {"a": [Row(n=1), None]}),
        (tuple[Row, ...], (Row(n=1),)),
        (Annotated[Row, "note"] | Literal["none"], Row(n=1)),
        (None, None),
    ],
    ids=str,
)
def test_a_generic_model_keeps_its_arguments(hint, item):
    assert stored_and_loaded(Page[hint](item=item)).item == item


def test_an_integer_too_long_to_print_comes_back():
    assert stored_and_loaded(-(10**5000)) == -(10**5000)


def test_a_zone_that_the_reader_lacks_leaves_the_instant():
    stored = {"$": "datetime", "v": ["2026-07-01T12:00:00+02:00", "Europe/Atlantis", 0]}
    assert ValueCodec().decode(stored) == datetime(2026, 7, 1, 10, tzinfo=UTC)


def test_what_would_not_load_is_refused_with_its_path():
    class Never(datetime):
        def isoformat(self):
            return "never"

    with pytest.raises(ValidationError, match=r"value\['at'\]\[0\] is of type Never.*not load"):
        ValueCodec().encode({"at": [Never(2026, 1, 1)]}, "value")


def test_a_stored_argument_is_never_evaluated():
    stored = {"$": "model", "v": {"item": 1}, "class": [__name__, 'Page::["1 / 0"]']}
    with pytest.raises(DataError, match="not an imported class"):
        ValueCodec().decode(stored)


@pytest.mark.parametrize("cls", [Code, Job])
def test_an_object_that_does_not_give_its_fields_is_refused_with_its_path(cls):
    with pytest.raises(ValidationError, match=rf"value\[0\] is of type {cls.__name__}"):
        ValueCodec().encode([cls()], "value")


def test_a_codec_inherits_its_parents_kinds():
    parent = type("Parent", (ValueCodec,), {"kinds": {"fraction": Kind(Fraction, str, Fraction)}})
    child = type("Child", (parent,), {"kinds": {"complex": Kind(complex, str, complex)}})()
    value = [Fraction(1, 3), 1j]
    assert child.decode(child.encode(value, "value")) == value
