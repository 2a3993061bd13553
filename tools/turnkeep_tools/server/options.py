"""What our own client asks of the API's reads in a header, so that its bodies stay the API's."""

from typing import Annotated

from fastapi import Depends, Request

from turnkeep._errors import ValidationError
from turnkeep_backends.wire import OPTIONS_HEADER
from turnkeep_tools.server.fields import Count, Name, Time, Waiting


class ReadOptions(Waiting):
    """With any options, the three memory reads also give each fact whole, as `fact`."""

    as_of: Time | None = None
    tokens: Count | None = None
    """For `/v1/memory/recall`."""
    limit: Count | None = None
    """For `/v1/memory/query`, in place of `k`."""
    best: bool = False
    """Have it give the one fact that fits, or none."""
    turns: bool = False
    """Have it search history, or that of `session_id`, and give `turns` in place of facts."""
    session_id: Name | None = None
    summary: bool = False
    """Have `/v1/history/list` add the session's `summary`."""
    sessions: bool = False
    """Have `/v1/state/namespaces` add the user's `sessions`, and their threads' newest `packs`."""


NO_OPTIONS = ReadOptions()


async def _options(request: Request) -> ReadOptions:
    if (header := request.headers.get(OPTIONS_HEADER)) is None:
        return NO_OPTIONS
    try:
        return ReadOptions.model_validate_json(header)
    except ValueError:
        raise ValidationError(f"The {OPTIONS_HEADER} header is malformed") from None


Options = Annotated[ReadOptions, Depends(_options)]
