"""Each adapter reads the values that the first release's codec wrote.

`data/format-1-values.json` has `VALUES` as that release encoded them, by adapter and by name,
without those that it refused or made into text. It is never made again.
"""

import enum
import ipaddress
import json
import re
from base64 import b64decode
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from langgraph.types import Send
from pydantic import AnyUrl, BaseModel, RootModel, SecretStr

from turnkeep_crewai import _values as crewai
from turnkeep_langgraph import _values as langgraph
from turnkeep_llamaindex import _values as llamaindex

T = TypeVar("T")
STORED = Path(__file__).parents[1] / "data" / "format-1-values.json"
READERS = {
    "crewai": crewai.decode,
    "langgraph": lambda text: langgraph.Values(langgraph.SerdeOptions()).unpack(b64decode(text)),
    "llamaindex": llamaindex.LlamaIndexValueCodec().decode,
}


class Cabin(enum.Enum):
    FIRST = (1, 2)


class Seat(NamedTuple):
    row: int


@dataclass
class Bag:
    cabin: Cabin


class PagedRow(BaseModel):
    n: int


class Page(BaseModel, Generic[T]):
    rows: list[T]


class Tags(RootModel[list[str]]):
    pass


def values():
    return {
        "numbers": [2**80, float("inf"), Decimal("1.10")],
        "bytes": [b"ascii", b"\xff"],
        "keys": {"$": 1, 2: "lone \ud800", (3, (4,)): None},
        "sets": [{(1, 2)}, frozenset("a")],
        "deque": deque([1], 2),
        "deep": json.loads("[" * 30 + "]" * 30),
        "times": [datetime(2026, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin")), date(2026, 7, 1)],
        "time": time(9, tzinfo=UTC),
        "timedelta": timedelta(1, 2, 3),
        "zones": [timezone(timedelta(hours=2)), ZoneInfo("Asia/Tokyo")],
        "nat": [pd.NaT],
        "texts": [UUID(int=1), Path("a/b")],
        "url": AnyUrl("s3://bucket/key"),
        "rare": [bytearray(1), re.compile("a"), PureWindowsPath("c:"), ipaddress.ip_address(1)],
        "numpy": [np.int8(1), np.array([2])],
        "objects": [Bag(Cabin.FIRST), Seat(1), Tags(["a"])],
        "generic": Page[PagedRow](rows=[{"n": 1}]),
        "langgraph": [Send("n", 1), SecretStr("s")],
    }


@pytest.mark.parametrize("adapter", READERS)
def test_the_values_load_equal(adapter):
    stored = json.loads(STORED.read_text(encoding="utf-8"))[adapter]
    loaded = {name: READERS[adapter](data) for name, data in stored.items()}
    assert len(loaded) > 10
    assert loaded == {name: values()[name] for name in stored}
