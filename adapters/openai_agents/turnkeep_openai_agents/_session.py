"""The SDK's `Session`, on a Turnkeep thread."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from agents import SessionABC, SessionSettings, TResponseInputItem

from turnkeep import async_twin
from turnkeep.context import NOTE_CLOSE, NOTE_OPEN
from turnkeep.kit import UserOption, as_id, checks_flags, resolve_user
from turnkeep_openai_agents._compat import CompactionSnapshot
from turnkeep_openai_agents._log import ItemLog
from turnkeep_openai_agents._runs import current_run, is_nested, wait_for_ended_runs
from turnkeep_openai_agents._turns import Item, plain, role_of

T = TypeVar("T")

_NOTE = re.compile(rf"\A{NOTE_OPEN}.*?{NOTE_CLOSE}\s*", re.DOTALL)


class TurnkeepSession(SessionABC):
    """One user's conversation, in place of `SQLiteSession`. Making one does no I/O.

    Items come back equal. Memory learns from a run's input once the model's reply is stored, so
    never from input that a guardrail refuses. Where the `Keep` batches, a run is one write.

    Args:
        user: A `User`, or a function that returns one. It is asked once, here.
        session_id: The history session that holds the items. Each user has their own ids.
        session_settings: As for `SQLiteSession`.
    """

    def __init__(
        self,
        user: UserOption,
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.user = resolve_user(user)
        self.session_id = as_id(session_id, "session_id")
        self.session_settings = SessionSettings().resolve(session_settings)
        self._log = ItemLog(self.user, self.session_id)
        # What `clear_session` removed, until the next write shows whether it is being rewritten.
        self._cleared: list[Item] = []
        self._is_read_since_clear = False

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return new copies of the items, or of the last `limit`, oldest first."""
        self._is_read_since_clear = True
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        part = slice(None) if limit is None or limit < 0 else slice(-limit, None if limit else 0)
        return cast(list[TResponseInputItem], await async_twin(self._log.items)(part))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add all of the items, or none.

        Straight after `clear_session`, a compacted or edited copy of what was cleared takes its
        place: history gains only what is new, and memory follows an edit.
        """
        if not (copies := plain(items)):
            return
        run = current_run(self.user, self.session_id)
        # Once the empty list has been read, a new chat may well begin in the old one's words.
        is_new_chat = self._is_read_since_clear and (run or copies != self._cleared)
        if self._cleared and (is_new_chat or (await self._log.alisting()).refs):
            self._cleared = []
        if self._cleared and any(item.get("type") == "compaction" for item in copies):
            await _finish(self._log.compact, [*map(_without_note, copies)])
        elif any(item in self._cleared for item in copies if role_of(item) != "system"):
            await _finish(self._log.rewrite, self._cleared, copies)
        else:
            log = ItemLog(self.user, self.session_id, user_role="prompt" if is_nested() else "user")
            await _finish(log.add, copies, run)
        self._cleared = []

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete the last item and return it. Memory takes back what a user's message taught."""
        return cast(TResponseInputItem | None, await _finish(self._log.pop))

    async def clear_session(self) -> None:
        """Empty the list of items. History and facts stay: `delete` removes them."""
        if cleared := await _finish(self._log.clear):
            self._cleared, self._is_read_since_clear = cleared, False

    @checks_flags
    def delete(self, *, delete_derived_facts: bool = False) -> None:
        """Delete the session, with its history and working memory. By default its facts stay."""
        self._cleared = []
        wait_for_ended_runs(self.user, self.session_id)
        self._log.delete(delete_derived_facts=delete_derived_facts)

    def close(self) -> None:
        """Send any writes that are held. The session stays usable, and its `Keep` open."""
        self._log.end()

    adelete = async_twin(delete)
    aclose = async_twin(close)

    async def _get_compaction_snapshot(self, limit: int, **_: object) -> CompactionSnapshot:
        """Let the compaction wrapper replace the items after the last one that a note changed."""
        listing = await self._log.alisting()
        before, refs = listing.refs[:-limit], listing.refs[-limit:]

        async def replace_suffix(start: int, output: list[Item]) -> bool:
            output = [*map(_without_note, plain(output))]
            return await _finish(self._log.compact, output, len(before) + start, listing.refs)

        return CompactionSnapshot(self._log.messages(listing, refs), not before, replace_suffix)

    def __repr__(self) -> str:
        return f"TurnkeepSession({self.user!r}, {self.session_id!r})"


async def _finish(write: Callable[..., T], *args: Any) -> T:
    """Run a write in a thread. A caller that is cancelled waits for it, as the SDK expects."""
    task = asyncio.create_task(async_twin(write)(*args))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def _without_note(item: Item) -> Item:
    """Compaction by response id returns the user's messages as the model was sent them."""
    content = item.get("content") if role_of(item) == "user" else None
    if isinstance(content, str):
        return item | {"content": _NOTE.sub("", content)}
    if isinstance(content, list) and content and _NOTE.match(text := content[0].get("text", "")):
        first = [content[0] | {"text": rest}] if (rest := _NOTE.sub("", text)) else []
        return item | {"content": first + content[1:]}
    return item
