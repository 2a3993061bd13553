"""Programs written against a release keep working.

`public_api.txt` has a line for each public name, parameter, option, route and JSON field. After
adding one, run `python -m tests.test_public_api`, which only ever adds lines.
"""

import importlib
import inspect
import re
import typing
from pathlib import Path

import typer

import turnkeep
from turnkeep.cli import app
from turnkeep.server import create_app

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "turnkeep",
    "turnkeep.context",
    "turnkeep.kit",
    "turnkeep.server",
    "turnkeep_crewai",
    "turnkeep_langgraph",
    "turnkeep_llamaindex",
    "turnkeep_pydantic_ai",
    "turnkeep_openai_agents",
    "turnkeep_adk",
]
# Their constructors are not promised: values are pinned by their fields, handles by their methods.
BUILT_BY_TURNKEEP = {
    *("Keep", "User", "History", "State", "Memory", "Session", "Scratchpad", "ToolCache"),
    *("Thread", "View", "Draft", "Directory", "ThreadTurn", "Turn", "Item", "Fact", "Relation"),
    *("Hit", "SessionInfo", "Deleted", "Removed", "Usage", "Migrated"),
}
ASSIGNED = re.compile(r"\bself\.(\w+)(?=(?:: [^=\n]+)? = )")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("turnkeep")


def describe_function(name, function, *, is_method=False):
    """Yield the required and positional parameters on one line, and each option on its own."""
    fixed, options = [], []
    for parameter in [*inspect.signature(function).parameters.values()][is_method:]:
        plain = parameter.replace(annotation=parameter.empty)
        is_optional = parameter.default is not parameter.empty
        if is_optional and not isinstance(parameter.default, int | float | str | tuple | None):
            plain = plain.replace(default=...)
        is_option = is_optional and parameter.kind is parameter.KEYWORD_ONLY
        (options if is_option else fixed).append(plain)
    yield f"{name}{inspect.Signature(fixed)}"
    yield from (f"{name}(*, {option})" for option in options)


def describe_class(name, cls):
    """Leave out what a framework's base class declares: that has to follow the framework."""
    yield name
    for base in cls.__bases__:
        if base not in (object, typing.Generic) and not base.__name__.startswith("_"):
            yield f"{name} subclasses {base.__name__}"
    if cls.__name__ not in BUILT_BY_TURNKEEP and is_ours(cls.__init__):
        yield from describe_function(name, cls.__init__, is_method=True)
    ours = {attribute for base in filter(is_ours, cls.__mro__) for attribute in declared(base)}
    theirs = {attribute for base in cls.__mro__ if not is_ours(base) for attribute in vars(base)}
    for attribute in ours - theirs:
        if attribute.startswith(("_", "model_")):
            continue
        if inspect.isfunction(member := inspect.getattr_static(cls, attribute, None)):
            yield from describe_function(f"{name}.{attribute}", member, is_method=True)
        else:
            yield f"{name}.{attribute}"


def declared(cls):
    return {*vars(cls), *inspect.get_annotations(cls), *ASSIGNED.findall(inspect.getsource(cls))}


def describe_routes(openapi):
    def fields(path, schema):
        """Yield the paths within a body. The names of the schemas are not promised."""
        if "$ref" in schema:
            schema = openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for inner in filter(None, [schema.get("items"), *schema.get("anyOf", ())]):
            yield from fields(path, inner)
        for field, inner in schema.get("properties", {}).items():
            yield f"{path}.{field}"
            yield from fields(f"{path}.{field}", inner)

    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} {given['name']}" for given in operation.get("parameters", ()))
            bodies = {"body": operation.get("requestBody", {}), **operation["responses"]}
            for name, body in bodies.items():
                if body and not name.startswith(("4", "5")):
                    yield from fields(
                        f"{route} {name}", body["content"]["application/json"]["schema"]
                    )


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
            name = f"{module.__name__}.{name}"
            is_alias = typing.get_origin(thing) is not None
            lines.update(describe(name, thing) if callable(thing) and not is_alias else [name])
    with turnkeep.connect(":memory:") as keep:
        lines.update(describe_routes(create_app(keep).openapi()))
    return lines


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(pinned() - public_api()) == []


def test_nothing_became_public_by_accident():
    assert sorted(public_api() - pinned()) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | public_api())), "utf-8")
