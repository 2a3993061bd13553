"""A reply outlives the request that started it, so that a reload does not cancel its run."""

import asyncio
import json
from collections.abc import AsyncIterator

from fastapi.responses import StreamingResponse


class Reply:
    """Gathers a run's events in the background, for any number of pages to stream."""

    def __init__(self, events: AsyncIterator[object]) -> None:
        self._lines: list[str] = []
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._gather(events))

    async def _gather(self, events: AsyncIterator[object]) -> None:
        try:
            async for event in events:
                self._lines.append(f"{json.dumps(event)}\n")
                self._changed.set()
                self._changed = asyncio.Event()
        finally:
            self._changed.set()

    def stream(self) -> StreamingResponse:
        """Send every event, from the first."""
        return StreamingResponse(self._follow(), media_type="application/jsonl")

    async def _follow(self) -> AsyncIterator[str]:
        sent = 0
        while sent < len(self._lines) or not self.task.done():
            if sent < len(self._lines):
                yield self._lines[sent]
                sent += 1
            else:
                await self._changed.wait()
