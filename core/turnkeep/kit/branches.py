"""Keeps memory in step with a conversation that is edited, forked or rolled back.

This decides which of the user's words still teach facts, and compares texts. `threads.chat` decides
which turns a reader of the chat sees, and compares refs.
"""

from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from typing import TypeAlias

from turnkeep._backend import Owner
from turnkeep._check import checks_flags
from turnkeep.kit.guardrails import blocked_among
from turnkeep.threads.views import Draft

Transcript: TypeAlias = Sequence[tuple[str, str] | tuple[str, str, str | None]]
_Words: TypeAlias = tuple[str | None, ...]


@checks_flags
def follow_conversation(
    draft: Draft,
    before: Transcript,
    now: Transcript,
    *,
    rewound: bool = False,
    redacted: bool = False,
) -> None:
    """Retract the user's words that a change took back, and restore those that it brought back.

    Words are taken back if others stand in their place, or if the conversation now goes on from a
    point before them. Words that only make room, for later turns or for a summary, still stand.
    Turns are matched by text and speaker, so a client's copy of a message counts as that message.

    Args:
        draft: The commit that makes the change. Its new turns are extracted as usual.
        before: The `(role, text, speaker)` of each message that the conversation had, of any role.
            The speaker is None for the thread's owner. A `(role, text)` matches any speaker.
        now: The same after the change, in the same form.
        rewound: The application chose an earlier point or another branch. Lists alone cannot tell
            that from a reset if it leaves no message, or from a summary if it shows one.
        redacted: The application named the messages to delete, so a gap in the middle is no trim.
    """
    owner = Owner("", draft.owner_id)
    before, now = (
        [(t[0], t[1], owner.other(t[2])) if len(t) == 3 else t for t in turns]
        for turns in (before, now)
    )
    old, new = ({t[1:] for t in turns if t[0] == "user" and t[1]} for turns in (before, now))
    if old - new and (taken_back := (old - new) & {*_taken_back(before, now, rewound, redacted)}):
        draft.retract(_refs(draft, taken_back))
    if new - old and (refs := _refs(draft, new - old)):
        draft.restore({*refs}.difference(blocked_among(draft, refs)))


def _refs(draft: Draft, words: Collection[_Words]) -> list[str]:
    said = (turn for turn in draft.log() if turn.role == "user")
    return [t.ref for t in said if (t.content, t.speaker) in words or (t.content,) in words]


def _taken_back(
    before: Transcript, now: Transcript, rewound: bool, redacted: bool
) -> Iterator[_Words]:
    """Yield the text and speaker of each user turn that was edited, redacted or rolled back."""
    # Only the user's turns are aligned, because a model repeats itself ("Done.").
    old, new = ([i for i, turn in enumerate(turns) if turn[0] == "user"] for turns in (before, now))
    matcher = SequenceMatcher(None, [before[i] for i in old], [now[j] for j in new])
    for change, i1, i2, j1, j2 in matcher.get_opcodes():
        if change in ("equal", "insert"):
            continue
        removed, added = old[i1:i2], new[j1:j2]
        one_for_one = _next_roles(before, removed) == _next_roles(now, added)
        lead, old_lead = _lead(now, new, j1), _lead(before, old, i1)
        if i2 < len(old) and not added:
            # A gap before later turns is a trim, unless the application asked for the deletion.
            is_taken_back = redacted and i1 > 0 and all(turn in before for turn in lead)
        elif i2 < len(old):
            # Other words before later turns are an edit if the chat has kept its shape.
            is_taken_back = one_for_one and lead == old_lead
        elif rewound:
            is_taken_back = True
        elif not one_for_one and _next_roles(now, added[:1]) == [["user"]]:
            is_taken_back = False  # A summary in the user's role, and then the next question.
        elif i1 == 0:
            # All are gone: an edit of the first if the chat opens as before, else a reset.
            is_taken_back = bool(added) and lead == old_lead
        else:
            # The last turns are gone: a rollback, unless a new summary stands for them.
            is_taken_back = all(t in old_lead or t[0] not in ("system", "summary") for t in lead)
        if is_taken_back:
            yield from (before[i][1:] for i in removed)


def _next_roles(turns: Transcript, places: list[int]) -> list[list[str]]:
    return [[turn[0] for turn in turns[i + 1 : i + 2]] for i in places]


def _lead(turns: Transcript, users: list[int], nth: int) -> Transcript:
    """Return the turns between the user's `nth` turn and the one before it."""
    start = users[nth - 1] + 1 if nth else 0
    return list(turns[start : users[nth] if nth < len(users) else None])
