"""ADK's memory service, which its `load_memory` and `preload_memory` tools search."""

from collections.abc import Mapping, Sequence

from google.adk.events import Event
from google.adk.memory.base_memory_service import BaseMemoryService, SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session
from google.genai.types import Content, Part

from turnkeep import Draft, Keep, Line, Thread, User, ValidationError, async_twin
from turnkeep.kit import check_keep, retry_stale_reads
from turnkeep_adk import _log
from turnkeep_adk._compat import is_agent_nested, is_in_tool
from turnkeep_adk._events import asides
from turnkeep_adk._state import source_of

_NO_SESSION = "adk-events"


def copy_thread(user: User, app_name: str, session_id: str) -> Thread:
    """Return the thread for the events of a session that another service stores."""
    return user.thread(session_id, source=f"adk-memory:{app_name}")


class TurnkeepMemoryService(BaseMemoryService):
    """A user's facts and quotes, from every app and framework, as ADK's memories.

    `TurnkeepSessionService` has its sessions learnt as they go, and adding one changes nothing.
    The events of another session service are stored when they are added, each of them once.

    Args:
        keep: It is never closed here.
        tokens: The most that one search returns.
    """

    def __init__(self, keep: Keep, *, tokens: int = 400) -> None:
        if isinstance(tokens, bool) or not isinstance(tokens, int) or tokens < 1:
            raise ValidationError("tokens must be a whole number above 0")
        self.keep = check_keep(keep)
        self._tokens = tokens

    async def add_session_to_memory(self, session: Session) -> None:
        # One of our own is not copied even if it has since been deleted, or its user erased.
        if session.events and not _log.is_from(self.keep, session):
            # A tool's own session ends with its call. Any other is of a run that it started.
            is_nested = is_in_tool() and not session.events[-1].get_function_calls()
            await async_twin(self._add)(
                session.app_name, session.user_id, session.id, session.events, is_nested=is_nested
            )

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        await async_twin(self._add)(app_name, user_id, session_id or _NO_SESSION, events)

    @retry_stale_reads
    def _add(
        self,
        app_name: str,
        user_id: str,
        session_id: str,
        events: Sequence[Event],
        *,
        is_nested: bool = False,
    ) -> None:
        user = self.keep.user(user_id)
        missing = {event.id: event for event in events if not event.partial}
        # A sub-agent on a branch runs in a tool too, but shares the session of its caller.
        is_shared = bool(events) and events[-1].id in asides(missing)
        is_nested = (is_nested or is_agent_nested()) and not is_shared
        with user.thread(session_id, source=source_of(app_name)).read() as view:
            for event in _log.read(view).values():
                missing.pop(event.id, None)

        def add(draft: Draft) -> None:
            known = {event.id for event in _log.read(draft).values()}
            if new := [event for event in missing.values() if event.id not in known]:
                _log.append(draft, new, is_nested=is_nested)

        if missing:
            copy_thread(user, app_name, session_id).update(add)

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Store the text of each entry as one fact."""
        texts = ["\n".join(p.text for p in m.content.parts or () if p.text) for m in memories]
        if not all(map(str.strip, texts)):
            raise ValidationError("Each memory needs text; nothing was stored")
        for entry, text in zip(memories, texts, strict=True):
            metadata = {**(custom_metadata or {}), **entry.custom_metadata}
            await self.keep.user(user_id).memory.aadd(
                text, occurred_at=entry.timestamp, metadata=metadata
            )

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        """Return the lines of `User.brief`. A fact's entry has its id, and a quote's has none."""
        if not query.strip():
            return SearchMemoryResponse()
        brief = await self.keep.user(user_id).abrief(query, tokens=self._tokens)
        return SearchMemoryResponse(memories=list(map(_entry, brief.lines)))

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Forget a fact for good."""
        if memory_id:
            await self.keep.user(user_id).memory.aforget(memory_id)

    def __repr__(self) -> str:
        return f"TurnkeepMemoryService({self.keep!r})"


def _entry(line: Line) -> MemoryEntry:
    # No timestamp: a line's own text has the dates that matter.
    content = Content(role="user", parts=[Part(text=line.text)])
    return MemoryEntry(id=line.facts[0].id if line.facts else None, author="user", content=content)
