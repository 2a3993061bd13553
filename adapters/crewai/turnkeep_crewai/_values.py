"""A flow's values as JSON. What has no kind becomes text, as in CrewAI's own store."""

import logging
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turnkeep.kit import ValueCodec

logger = logging.getLogger("turnkeep")


class _Codec(ValueCodec):
    name = field = ""

    def lower(self, value: Any, key: Any = "") -> Any:
        if self.depth == 1:
            self.field = key
        return super().lower(value, key)

    def substitute(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            # Its own serializer failed.
            return super().substitute(value)
        where = f"{self.name}[{self.field!r:.60}]" + "[...]" * (self.depth > 1)
        logger.warning(
            "%s is of type %s, which is not rebuilt: it will come back as text.",
            where,
            type(value).__name__,
        )
        # Pydantic would use an iterator up.
        with suppress(ValueError):
            if not hasattr(value, "__next__") and type(text := to_jsonable_python(value)) is str:
                return text
        return str(value)


def encode(value: dict[str, Any] | BaseModel, name: str) -> Any:
    """Return JSON. A model validates its own fields, so they need no class names."""
    codec = _Codec()
    codec.name, codec.classes = name, not isinstance(value, BaseModel)
    return codec.encode(value, name)


decode = _Codec().decode


def is_plain_dict(encoded: Any) -> bool:
    """Whether an encoded value is a dict that stands for itself."""
    return isinstance(encoded, dict) and "$" not in encoded
