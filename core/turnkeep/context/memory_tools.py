"""Tools with which a model remembers, corrects and forgets, for the user who is speaking.

Their names and docstrings are written for the model. A refusal is their answer, so that it can try
again or tell the user.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from turnkeep._brief import one_line
from turnkeep._errors import UnsupportedError, ValidationError
from turnkeep._types import Fact
from turnkeep.context.session import Session

_NOT_SAVED = "Nothing was saved: memory is off for this user or chat, or may not hold such a thing."
_CANDIDATES = 50
_LATEST_TURNS = 200


def memory_tools(session: Callable[[], Session]) -> list[Callable[..., str]]:
    """Return the three tools. `session` is asked at each call, so the model cannot name a user."""

    def save(text: str, replaces: str | None) -> str:
        current = session()
        fact = current.user.memory._save(
            text, session_id=current.id, replaces=replaces, speaker=_speaker(current)
        )
        return "Saved." if fact else _NOT_SAVED

    def remember(fact: str) -> str:
        """Save one lasting fact about the user, as one short sentence in their voice ("I ...")."""
        return save(fact, None)

    def correct_memory(old: str, new: str) -> str:
        """Replace a remembered fact that is wrong. Give the old one word for word."""
        return save(new, _find(session(), old).id)

    def forget_memory(fact: str) -> str:
        """Forget a remembered fact for good, when the user asks. Give it word for word."""
        session().user.memory.forget(_find(session(), fact).id)
        return "Forgotten."

    return [_answering_errors(tool) for tool in (remember, correct_memory, forget_memory)]


def _speaker(session: Session) -> str | None:
    """Return who said the session's last user turn, or None if that is its owner."""
    turns = session.user.history.list(session.id, limit=_LATEST_TURNS)
    speaker = next((turn.speaker for turn in reversed(turns) if turn.role == "user"), None)
    return None if speaker == session.user.id else speaker


def _find(session: Session, text: str) -> Fact:
    """Return the speaker's fact that `text` quotes. A near miss could be another, so is refused."""
    facts = [hit.item for hit in session.user.memory.search(text, limit=_CANDIDATES)]
    quoted = [fact for fact in facts if _quotes(text, fact)]
    speaker = _speaker(session)
    if own := [fact for fact in quoted if fact.speaker == speaker]:
        return max(own, key=lambda fact: len(fact.text))
    if quoted:
        raise ValidationError("Someone else said that, and only they can change it.")
    raise ValidationError("No fact has those words. Give it exactly as the note or a search does.")


def _quotes(text: str, fact: Fact) -> bool:
    """Whether `text` is a fact's words, with no more than a brief puts before and after them."""
    pattern = rf"(?:- )?(?:[^:]+: )?{re.escape(_plain(fact.text))}(?: \(.*\))?"
    return re.fullmatch(pattern, _plain(text)) is not None


def _plain(text: str) -> str:
    return one_line(text.replace(".", " ")).casefold().strip()


def _answering_errors(tool: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(tool)
    def answer(*args: Any, **arguments: Any) -> str:
        try:
            return tool(*args, **arguments)
        except (ValidationError, UnsupportedError) as error:
            return f"Error: nothing was changed. {error}"

    return answer
