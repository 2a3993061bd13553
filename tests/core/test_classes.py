import enum
import sys
import types
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from pydantic import BaseModel, PositiveInt, RootModel

from turnkeep import DataError, imported_class, rebuild


class Cabin(enum.Enum):
    FIRST = 1


class Seat(NamedTuple):
    row: int


class Leg(BaseModel):
    stops: PositiveInt
    cabins: set[Cabin] = set()


@dataclass(frozen=True, slots=True)
class Bag:
    kilos: int
    colour: str = "red"
    tags: list[str] = field(default_factory=list)


def test_only_what_is_imported_is_found(monkeypatch):
    module = types.ModuleType("lazy")
    module.__getattr__ = lambda name: pytest.fail("The module was asked to import.")
    module.Outer, module.function = type("Outer", (), {"Inner": Seat}), print
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lazy", module)
        found = [imported_class("lazy", name) for name in ("Outer.Inner", "Other", "function")]
    assert found == [Seat, None, None]
    assert imported_class("tabnanny", "NannyNag") is None
    assert "tabnanny" not in sys.modules


def test_each_kind_is_rebuilt():
    assert rebuild(Cabin, 1) is Cabin.FIRST
    assert rebuild(Seat, [12]).row == 12
    assert rebuild(Leg, {"stops": 1, "cabins": [1]}) == Leg(stops=1, cabins={Cabin.FIRST})
    assert rebuild(Leg, {"stops": 0}).stops == 0
    assert rebuild(RootModel[PositiveInt], 0).root == 0
    assert rebuild(Bag, {"kilos": 2}) == Bag(2)


class Plain:
    def __init__(self, *args, **kwargs):
        pytest.fail("It was called.")


@pytest.mark.parametrize("cls", [Cabin, Seat, Bag, Plain])
def test_what_does_not_fit_is_refused_without_its_values(cls):
    with pytest.raises(DataError, match=cls.__name__) as caught:
        rebuild(cls, {"secret": 1, "other": 2})
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None
