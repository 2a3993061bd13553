"""A stand-in for a chat model. It knows only what its prompt holds."""

import itertools
import json
import re
import time
import uuid
from collections.abc import Iterator
from typing import Any, Self

from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

_NOTE = re.compile(r"<turnkeep_note>.*?</turnkeep_note>", re.DOTALL)
_OPENERS = itertools.cycle(["Noted.", "Understood.", "All right."])


class ScriptedModel(BaseChatModel):
    """Books a flight if asked to, and answers a question with what it was told from memory."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        last = messages[-1]
        said = _NOTE.sub("", last.text).strip()
        if isinstance(last, ToolMessage):
            reply = "I have not booked it." if last.status == "error" else f"Done. {said}"
        elif booking := re.search(r"\bbook\b.* to (\w+)", said, re.IGNORECASE):
            arguments = json.dumps({"destination": booking[1]})
            call = {"id": uuid.uuid4().hex, "name": "book_flight", "args": arguments}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
            return
        elif said.endswith("?"):
            notes = "\n".join(note for each in messages for note in _NOTE.findall(each.text))
            recalled = "\n".join(re.findall(r"^- .*", notes, re.MULTILINE))
            reply = f"I remember:\n{recalled}" if recalled else "I remember nothing about that."
        else:
            reply = f"{next(_OPENERS)} Ask me about it in another chat, or ask me to book a flight."
        for word in re.findall(r"\S+\s*", reply):
            time.sleep(0.02)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
