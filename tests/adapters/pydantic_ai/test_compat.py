"""Each of these fails when Pydantic AI moves something that `_compat` relies on."""

import dataclasses

import pytest

from turnkeep_pydantic_ai import _compat


@pytest.mark.parametrize("cls", sorted(_compat.PLAIN, key=repr), ids=lambda cls: cls.__name__)
def test_a_class_that_is_copied_by_its_attributes_has_no_other_state(cls):
    assert dataclasses.is_dataclass(cls)
    assert (cls.__new__, cls.__setattr__) == (object.__new__, object.__setattr__)
    assert not any(vars(base).get("__slots__") for base in cls.__mro__)
    assert not hasattr(cls, "__deepcopy__") and not hasattr(cls, "__setstate__")
