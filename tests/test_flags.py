"""Every flag in the public API refuses what is not a boolean."""

import asyncio
import importlib
import inspect

import numpy as np
import pytest

from tests.test_public_api import BUILT_BY_TURNKEEP, MODULES, is_ours
from turnkeep import ValidationError
from turnkeep.kit import MessageLog

# Plain records, whose booleans are data and not options.
RECORDS = {"Part", "Kind", "Line", "Quote", "Brief", "Statement", "Verdict", "Utterance"}
RECORDS |= {"ToolResult"}


def public_functions():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            if not inspect.isclass(thing := getattr(module, name)):
                yield name, thing
                continue
            for attribute in dir(thing):
                is_constructor = attribute == "__init__" and name not in BUILT_BY_TURNKEEP | RECORDS
                if is_constructor or not attribute.startswith("_"):
                    yield f"{name}.{attribute}", inspect.getattr_static(thing, attribute, None)


def flags():
    for name, function in public_functions():
        if inspect.isfunction(function) and is_ours(function):
            for flag in inspect.signature(function).parameters.values():
                if type(flag.default) is bool or flag.annotation in (bool | None, "bool | None"):
                    yield name, function, flag.name


def is_refused(name, function, flag, value):
    """The flag is checked before any other argument, so none is given, and no object is made."""
    # These twins look their method up on `self`.
    args = [MessageLog] if name.startswith("MessageLog.a") else []
    try:
        if inspect.iscoroutine(result := function(*args, **{flag: value})):
            asyncio.run(result)
    except (ValidationError, TypeError) as error:
        return str(error).startswith(f"{flag} must be True")
    return False


@pytest.mark.parametrize("value", [lambda config: False, "false", 0])
def test_every_flag_refuses_a_non_boolean(value):
    """If this names a new function, decorate it with `checks_flags`."""
    found = list(flags())
    assert len(found) > 50
    assert [(name, flag) for name, f, flag in found if not is_refused(name, f, flag, value)] == []


@pytest.mark.backends("sqlite")
def test_an_items_flags_are_checked_and_numpys_booleans_pass(ann):
    item = {"namespace": ["a"], "key": "k", "value": {}}
    for flag in "index", "extract", "replace_derived_facts":
        with pytest.raises(ValidationError, match=f"{flag} must be True or False, not NoneType"):
            ann.state.put_many([item | {flag: None}])
    assert ann.state.list() == []
    ann.history.append("s", [{"role": "user", "content": "Hi."}], extract=np.False_)
    ann.history.pin("s", pinned=np.True_)
    assert ann.history.sessions()[0].pinned is True
