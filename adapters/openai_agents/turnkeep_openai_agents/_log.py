"""A session's items, as a `MessageLog`."""

import marshal
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from turnkeep import Draft, ThreadTurn, ToolCall, User
from turnkeep.context import DictCodec
from turnkeep.kit import (
    Exchange,
    Listing,
    MessageLog,
    TurnPart,
    as_speaker,
    message_parts,
    retry_stale_reads,
)
from turnkeep_openai_agents._guardrails import Unanswered, is_handoff
from turnkeep_openai_agents._runs import Run, wait_for_ended_runs
from turnkeep_openai_agents._turns import Item, arguments_key, role_of, to_item, to_turn, tool_name

T = TypeVar("T")

SOURCE = "openai-agents"

# A fixed list, because Python 3.12 never frees an interned string.
_COMMON = {
    word: word
    for words in (
        ("type", "id", "status", "role", "content", "text", "annotations", "logprobs"),
        ("call_id", "name", "arguments", "output", "function_call", "function_call_output"),
        ("message", "user", "assistant", "completed", "input_text", "output_text"),
    )
    for word in words
}


class ItemLog(MessageLog[Item]):
    """Stores a message in the user's role as `user_role`, for words that are not the user's own."""

    source = SOURCE

    def __init__(self, user: User, session_id: str, *, user_role: str = "user") -> None:
        super().__init__(user, session_id)
        self._user_role = user_role

    def encode(self, message: Item) -> tuple[str, str, dict[str, Any]]:
        return to_turn(message, user_role=self._user_role)

    def decode(self, turn: ThreadTurn) -> Item:
        return to_item(turn.content, turn.payload)

    def is_answer(self, message: Item) -> bool:
        # The SDK stores a call with its result, unless the run pauses there. Nothing can be told
        # of an encrypted item, so it is never held.
        return role_of(message) in ("assistant", "encrypted")

    def speaker(self, message: Item) -> str | None:
        return as_speaker(message.get("name"))

    def parts(self, message: Item) -> Iterable[TurnPart]:
        if calls := _calls([message])[0]:
            arguments = message.get(arguments_key(message))
            return [ToolCall(id=calls[0]["call_id"], name=calls[0]["name"], arguments=arguments)]
        return message_parts(message)

    def update(self, change: Callable[[Draft, Listing], T], *, through: bool = True) -> T:
        """Any edit leaves behind the calls that were waiting for approval."""

        def edit(draft: Draft, listing: Listing) -> T:
            draft.set_waiting([])
            return change(draft, listing)

        wait_for_ended_runs(self.user, self.thread.session_id)
        return super().update(edit, through=through)

    def end(self) -> None:
        wait_for_ended_runs(self.user, self.thread.session_id)
        super().end()

    def rewrite(self, old: list[Item], new: list[Item]) -> None:
        """Put an edited copy in the place of the items that were cleared."""
        # The list is put back first, so that memory sees how it changes.
        self.replace(old)
        unanswered = self.update(lambda draft, _: Unanswered(draft))
        # `replace` would learn one that has been popped, since history no longer has it.
        if unlearnt := [i for i in new if self.encode(i)[1] in unanswered and i not in old]:
            self.add(unlearnt, None)
        self.replace(new)

    def copy_in(
        self, messages: Iterable[Item], *, retracted: Collection[int] = (), **options: Any
    ) -> None:
        """The newly copied messages that are `retracted` count as unanswered."""
        known = self.listing().turns
        super().copy_in(messages, retracted=retracted, **options)
        listing = self.listing()
        refs = (ref for i, ref in enumerate(listing.refs) if i in retracted and ref not in known)
        if texts := {ref: listing.turns[ref].content for ref in refs}:
            self.thread.update(lambda draft: Unanswered(draft).block(texts))

    def compact(self, output: Sequence[Item], keep: int = 0, expected: object = None) -> bool:
        """List a compaction's output after the first `keep` items, if the refs are as `expected`.

        It repeats the user's messages, so all of it is stored as a summary. Memory and the current
        chat stay as they were before any `clear`.
        """
        turns = [("summary", *self.encode(item)[1:]) for item in output]

        def change(draft: Draft, listing: Listing) -> bool:
            if expected not in (None, listing.refs):
                return False
            old = listing.refs or listing.cleared or []
            listing.refs, listing.cleared = old[:keep] + draft.add_missing(turns, old[keep:]), None
            listing.save(draft)
            draft.follow(old, old)
            return True

        return self.update(change)

    def items(self, part: slice = slice(None)) -> list[Item]:
        """Like `list`, but a turn is decoded only once."""
        return [marshal.loads(item) for item, _ in self._decoded(part, cached=False)]

    def receipts(self) -> list[dict[str, Any]]:
        """Return the listed replies' receipts, as of the run's last read."""
        return [receipt for _, receipt in self._decoded(slice(None), cached=True) if receipt]

    @retry_stale_reads
    def _decoded(self, part: slice, *, cached: bool) -> list[tuple[bytes, Any]]:
        with self.thread.read(cached=cached) as view:
            listing, decoded = Listing(view), view.memo.setdefault(SOURCE, {})
            for ref in (refs := listing.refs[part]):
                if ref not in decoded:
                    turn = listing.turns[ref]
                    item = to_item(turn.content, payload := turn.payload)
                    # Never stored. It is the form that a new copy is fastest to make from.
                    decoded[ref] = marshal.dumps(_interned(item)), payload.get("receipt")
            return [decoded[ref] for ref in refs]

    def add(self, items: Sequence[Item], run: Run | None) -> None:
        """Append a run's input, one of its steps, or with no run the application's own items."""
        wait_for_ended_runs(self.user, self.thread.session_id)
        turns = [self.encode(item) for item in items]
        roles = [role for role, _, _ in turns]
        is_input = self._user_role in roles
        is_run, run = run is not None, run or Run()
        if not is_input and (receipt := run.take_receipt()):
            turns[roles.index("assistant") if "assistant" in roles else 0][2]["receipt"] = receipt
        is_own_run = run.has_span and is_run and self._user_role == "user"
        is_retry = is_own_run and not (run.exchange or is_input or "system" in roles)
        # A run reads its session just before it stores its input.
        exchange = run.exchange = run.exchange or Exchange(self.thread, fresh=is_run and is_input)
        if is_run and not self.is_answer(items[-1]):
            exchange.hold()

        # Outside any span, messages that come with their answer are the application's own.
        is_answered = not run.has_span and self.is_answer(items[-1])
        now, (calls, results) = datetime.now(UTC), _calls(items)
        with exchange.write() as draft:
            refs = [
                draft.add(
                    *turn,
                    occurred_at=now,
                    speaker=draft.speaker_named(self.speaker(item)),
                    parts=self.parts(item),
                )
                for item, turn in zip(items, turns, strict=True)
            ]
            # An approval may answer only some of the calls. Anything but results passes them over.
            earlier = draft.waiting if set(roles) == {"tool"} else []
            waiting = [call for call in earlier + calls if call["call_id"] not in results]
            draft.set_waiting(waiting)
            unanswered = Unanswered(draft)
            unchecked = unanswered.retried() if is_retry else run.unchecked
            if said := {r: t[1] for r, t in zip(refs, turns, strict=True) if t[0] == "user"}:
                # What comes before a run's last message may be an old chat that is put back.
                asked = [*said][-1] if is_run and not is_answered else None
                old = {r: text for r, text in said.items() if r != asked and text in unanswered}
                unanswered.block(old)
                if asked:
                    unchecked = {r: text for r, text in said.items() if r not in old}
                    draft.retract([*unchecked])
            elif not is_input and not any(is_handoff(role, text) for role, text, _ in turns):
                unanswered.release(unchecked)
                unchecked = {}
        run.unchecked = unchecked
        run.is_open = is_run and not waiting and not self.is_answer(items[-1])
        if not run.is_open:
            exchange.end()


def _interned(value: Any) -> Any:
    """Share the words that most items repeat. The SDK walks them several times for each request."""
    if isinstance(value, dict):
        return {_COMMON.get(key, key): _interned(child) for key, child in value.items()}
    if isinstance(value, list):
        return [*map(_interned, value)]
    return _COMMON.get(value, value) if isinstance(value, str) else value


def _calls(items: Sequence[Item]) -> tuple[list[dict[str, Any]], set[str | None]]:
    """Return the calls that the application must answer, and the ids of those that it does."""
    tools = (item for item in items if "role" not in item and isinstance(item.get("type"), str))
    parts = [(item, part) for item in tools for part in DictCodec().describe(item)]
    calls = [{"call_id": p.call_id, "name": tool_name(i)} for i, p in parts if p.kind == "call"]
    return calls, {part.call_id for _, part in parts if part.kind == "result"}
