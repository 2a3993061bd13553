"""Chats. The sidebar and the transcript come from history; runs and approvals, from the agent."""

import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, HTTPException, Request
from fastapi.responses import StreamingResponse
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

import turnkeep
import turnkeep_langgraph
from examples.chat_app.replies import Reply
from examples.chat_app.users import User

PAGE_SIZE = 30

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/chats")

Text = Annotated[str, Body(embed=True, min_length=1, max_length=100_000)]


def own_chat(user: User, chat_id: str) -> turnkeep.SessionInfo:
    if chat := user.history.session(chat_id):
        return chat
    raise HTTPException(404, "There is no such chat.")


Chat = Annotated[turnkeep.SessionInfo, Depends(own_chat)]


class Run:
    """One run of the agent in a chat."""

    def __init__(self, request: Request, user: User, chat: Chat) -> None:
        self._agent = request.app.state.agent
        self._config: RunnableConfig = {"configurable": {"thread_id": chat.id, "user_id": user.id}}
        self._replies: dict[str, Reply] = request.app.state.replies
        self._chat_id = chat.id

    @property
    def reply(self) -> Reply | None:
        """The reply that this process is writing in the chat."""
        return self._replies.get(self._chat_id)

    async def rewind(self, message_id: str) -> None:
        """Start from where that message was sent, which leaves what followed on another branch."""
        sent = {"source": "input", "message_id": message_id}
        async for snapshot in self._agent.aget_state_history(self._config, filter=sent, limit=1):
            self._config["configurable"] |= snapshot.config["configurable"]
            return
        raise HTTPException(404, "There is no such message.")

    async def approvals(self) -> list[dict[str, Any]]:
        """Return the calls that wait. `waiting_on` has them too, but only if they are short."""
        pauses = (await self._agent.aget_state(self._config)).interrupts
        return [action for pause in pauses for action in pause.value["action_requests"]]

    def say(self, text: str, message_id: str) -> StreamingResponse:
        message = HumanMessage(text, id=message_id)
        # LangGraph copies this to the run's checkpoints, where `rewind` finds it.
        self._config["metadata"] = {"message_id": message.id}
        return self.stream({"messages": [message]})

    def stream(self, input: Any) -> StreamingResponse:
        if self.reply:
            raise HTTPException(409, "The assistant is still answering.")
        reply = self._replies[self._chat_id] = Reply(self._events(input))
        reply.task.add_done_callback(lambda _: self._replies.pop(self._chat_id))
        return reply.stream()

    async def _events(self, input: Any) -> AsyncIterator[dict[str, str]]:
        try:
            chunks = self._agent.astream(input, self._config, stream_mode="messages")
            async with aclosing(chunks):
                async for chunk, _ in chunks:
                    if isinstance(chunk, AIMessageChunk):
                        yield {"text": chunk.text}
        except Exception:
            # The status has been sent already.
            logger.exception("A run failed")
            yield {"error": "The assistant could not answer. Your message was kept."}


NewRun = Annotated[Run, Depends()]


@router.get("")
def list_chats(user: User) -> list[dict[str, Any]]:
    return [_summary(chat) for chat in user.history.sessions()]


@router.post("")
def create(user: User, title: Text, temporary: Annotated[bool, Body()] = False) -> dict[str, str]:
    chat_id = uuid.uuid4().hex
    # The vendor's service has no temporary chats, so the setting is sent only when it is needed.
    user.history.update(chat_id, title=title[:80], remember=False if temporary else None)
    return {"id": chat_id}


@router.get("/{chat_id}")
async def read(user: User, chat: Chat, run: NewRun, before: str | None = None) -> dict[str, Any]:
    # Asked first, so that a reply which ends meanwhile is either in the turns or still followed.
    is_answering = run.reply is not None
    turns = await user.history.alist(chat.id, current=True, before=before, limit=PAGE_SIZE + 1)
    return _summary(chat) | {
        "turns": [_turn(turn) for turn in turns[-PAGE_SIZE:]],
        "is_answering": is_answering,
        "has_earlier": len(turns) > PAGE_SIZE,
        "approvals": await run.approvals() if chat.waiting else [],
    }


@router.patch("/{chat_id}")
def rename(user: User, chat: Chat, title: Text) -> None:
    user.history.update(chat.id, title=title[:80])


@router.delete("/{chat_id}")
def delete(user: User, chat: Chat) -> None:
    user.history.delete(chat.id, delete_derived_facts=True)


@router.post("/{chat_id}/messages")
async def send(run: NewRun, text: Text) -> StreamingResponse:
    return run.say(text, uuid.uuid4().hex)


@router.get("/{chat_id}/reply")
async def follow(run: NewRun) -> StreamingResponse:
    return run.reply.stream() if run.reply else StreamingResponse([])


@router.put("/{chat_id}/messages/{message_id}")
async def edit(run: NewRun, message_id: str, text: Text) -> StreamingResponse:
    await run.rewind(message_id)
    # Under a new id it would be said anew, and teach again what was forgotten or corrected.
    return run.say(text, message_id)


@router.post("/{chat_id}/messages/{message_id}/reply")
async def regenerate(run: NewRun, message_id: str) -> StreamingResponse:
    await run.rewind(message_id)
    return run.stream(None)


@router.post("/{chat_id}/decision")
async def decide(
    run: NewRun, chat: Chat, decision: Annotated[Literal["approve", "reject"], Body(embed=True)]
) -> StreamingResponse:
    if not chat.waiting:
        raise HTTPException(409, "Nothing is waiting for approval.")
    decisions = [{"type": decision} for _ in await run.approvals()]
    return run.stream(Command(resume={"decisions": decisions}))


def _summary(chat: turnkeep.SessionInfo) -> dict[str, Any]:
    return {
        "id": chat.id,
        "title": chat.title,
        "waiting": chat.waiting,
        "temporary": not chat.remember,
    }


def _turn(turn: turnkeep.Turn) -> dict[str, Any]:
    return {
        "id": turn.id,
        "message_id": turnkeep_langgraph.message_id(turn),
        "role": turn.role,
        "text": "" if turn.tool_results else turn.content,
        "calls": turn.tool_calls,
        "results": turn.tool_results,
    }
