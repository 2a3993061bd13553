"""Import errors that say which optional dependency is missing or too old."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata

from packaging.requirements import Requirement


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that need one of Turnkeep's extras.

    Raise `ImportError`, naming the extra, if a module is missing or if an installed package is
    older than the extra requires. An old one may import cleanly and misbehave later.
    """
    remedy = f"Install Turnkeep with its '{extra}' extra: turnkeep[{extra}]"
    if outdated := list(_outdated(extra)):
        raise ImportError(f"Turnkeep needs {'; '.join(outdated)}. {remedy}")
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}. {remedy}") from error


def _outdated(extra: str) -> Iterator[str]:
    """Describe each installed package that fails a requirement declared in pyproject.toml."""
    try:
        declared = metadata.requires("turnkeep") or []
    except metadata.PackageNotFoundError:
        # A frozen application or a copied source tree has no metadata.
        return
    for needed in map(Requirement, declared):
        if needed.marker and needed.marker.evaluate({"extra": extra}):
            with suppress(metadata.PackageNotFoundError):
                installed = metadata.version(needed.name)
                if not needed.specifier.contains(installed, prereleases=True):
                    yield f"{needed.name}{needed.specifier}, but {installed} is installed"
