"""Programs written against a release keep working.

`public_api.txt` has a line for each public name, parameter, option and route. After adding one,
run `python -m tests.test_public_api`, which only ever adds lines.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

import turnkeep
from turnkeep.cli import app
from turnkeep.server import create_app

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "turnkeep",
    "turnkeep.context",
    "turnkeep.server",
    "turnkeep_crewai",
    "turnkeep_langgraph",
    "turnkeep_llamaindex",
    "turnkeep_pydantic_ai",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("turnkeep")


def describe_function(name, function):
    """Yield the required and positional parameters on one line, and each option on its own."""
    fixed, options = [], []
    for parameter in inspect.signature(function).parameters.values():
        plain = parameter.replace(annotation=parameter.empty)
        is_optional = parameter.default is not parameter.empty
        if is_optional and not isinstance(parameter.default, int | float | str | tuple | None):
            plain = plain.replace(default=...)
        is_option = is_optional and parameter.kind is parameter.KEYWORD_ONLY
        if parameter.name not in ("self", "cls"):
            (options if is_option else fixed).append(str(plain))
    yield f"{name}({', '.join(fixed)})"
    yield from (f"{name}(*, {option})" for option in options)


def describe_class(name, cls):
    yield name
    # Values that only Turnkeep builds are pinned by their fields, and handles by their methods.
    if dataclasses.is_dataclass(cls):
        fields = (field.name for field in dataclasses.fields(cls))
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if cls.__name__ not in BUILT_BY_TURNKEEP and is_ours(cls.__init__):
        yield from describe_function(name, cls.__init__)
    for base in filter(is_ours, cls.__mro__):
        for attribute, member in vars(base).items():
            if attribute.startswith(("_", "model_")):
                continue
            if isinstance(member, property):
                yield f"{name}.{attribute}"
            elif inspect.isfunction(member) and getattr(cls, attribute) is member:
                yield from describe_function(f"{name}.{attribute}", member)


BUILT_BY_TURNKEEP = {
    *("Keep", "User", "History", "State", "Memory", "Session", "Scratchpad", "ToolCache"),
    *("Thread", "View", "Draft", "Directory", "ThreadTurn"),
}


def describe_commands(name, command):
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for child_name, child in getattr(command, "commands", {}).items():
        yield from describe_commands(f"{name} {child_name}", child)


def public_api():
    lines = set(describe_commands("$ turnkeep", typer.main.get_command(app)))
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            describe = describe_class if inspect.isclass(thing) else describe_function
            lines.update(describe(f"{module.__name__}.{name}", thing))
    with turnkeep.connect(":memory:") as keep:
        for path, methods in create_app(keep).openapi()["paths"].items():
            lines.update(f"{method.upper()} {path}" for method in methods)
    return lines


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(pinned() - public_api()) == []


def test_nothing_became_public_by_accident():
    assert sorted(public_api() - pinned()) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | public_api())), "utf-8")
