"""A memory block of the facts that bear on the user's latest message."""

import re
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemoryBlock
from pydantic import ConfigDict, Field

from turnkeep.kit import UserOption
from turnkeep_llamaindex._compat import run_id
from turnkeep_llamaindex._notes import as_note
from turnkeep_llamaindex._turns import is_answer, role_of
from turnkeep_llamaindex._users import Binding, BoundUser

# `Memory` parses its rendered template for tags, and a fact must stay text.
_TAG_START = re.compile(r"<(?=/?\w)")


class RecallBlock(BaseMemoryBlock[str]):
    """Shows the model what is known about the user, within `tokens`.

    The store is asked once for each user turn. The block stores nothing: facts are drawn from
    the user's messages as a Turnkeep chat store adds them.
    """

    model_config = ConfigDict(extra="forbid")

    user: BoundUser
    tokens: int = Field(default=200, ge=0)
    name: str = "user_facts"
    accept_short_term_memory: bool = False

    def __init__(self, user: UserOption, **data: Any) -> None:
        data["user"] = Binding(user)
        super().__init__(**data)

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        messages = messages or []
        # After a tool call an agent passes its question again, and `Memory` appends it.
        if messages and role_of(messages[-1]) == "user":
            *earlier, last = messages
            messages = earlier if is_being_answered(last.content or "", earlier) else messages
        asked = [message for message in messages if role_of(message) == "user"]
        question = (asked[-1].content or "") if asked else ""
        if not (question.strip() and self.tokens):
            return ""
        # Outside a workflow nothing names a run, and a question that has no reply yet starts one.
        run = run_id() or (object() if messages[-1] is asked[-1] else None)
        facts = await self.user().memory.acontext_for_turn(
            question,
            session_id=block_kwargs.get("session_id"),
            turn=(run, len(asked)),
            tokens=self.tokens,
        )
        return facts and as_note(_TAG_START.sub("&lt;", facts))

    async def _aput(self, messages: list[ChatMessage]) -> None:
        return None


def is_being_answered(question: str, messages: Sequence[ChatMessage]) -> bool:
    """Whether `question` is the user's latest message, and has no answer yet."""
    for message in reversed(messages):
        if role_of(message) == "user":
            return (message.content or "") == question
        if is_answer(message):
            break
    return False
