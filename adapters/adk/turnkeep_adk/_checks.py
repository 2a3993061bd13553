"""Arguments that are refused before any I/O."""

from turnkeep import Keep, ValidationError
from turnkeep.kit import as_speaker


def check_keep(keep: object) -> Keep:
    if not isinstance(keep, Keep):
        raise ValidationError(
            f"keep must come from turnkeep.connect(), not be a {type(keep).__name__}"
        )
    return keep


def check_name(name: str, what: str) -> str:
    # An item's key has the limits of every name, a speaker's included.
    if as_speaker(name) is None:
        raise ValidationError(f"{what} must be at most 1,024 bytes, with no NUL")
    return name
