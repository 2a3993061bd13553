"""Keeps a workflow's `Context`, so that a paused run can go on in another process.

`Context.to_dict` drops a `Memory`, and a resumed agent fails without one. Here a memory is written
as a pointer to its session, and the serializer that stays with the loaded context resolves it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from llama_index.core.agent.workflow import AgentInput, AgentSetup
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory, ChatMemoryBuffer, Memory
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.utils import get_tokenizer
from llama_index.core.workflow import Context, JsonSerializer, Workflow
from pydantic import BaseModel
from workflows.context.serializers import BaseSerializer

from turnkeep import DataError, User, ValidationError, async_twin
from turnkeep.context import Prompter
from turnkeep.kit import UserOption, class_named, resolve_user
from turnkeep_llamaindex._agents import PendingReceipt
from turnkeep_llamaindex._chat import SOURCE
from turnkeep_llamaindex._memory import TurnkeepMemory, create_memory
from turnkeep_llamaindex._notes import without_notes
from turnkeep_llamaindex._prompt import MessageCodec
from turnkeep_llamaindex._recall import RecallBlock
from turnkeep_llamaindex._stores import TurnkeepChatStore, TurnkeepDBChatStore

_RECORD = "context"
_POINTER = '{"__turnkeep_memory": '
_PLAIN_OPTIONS = ("token_limit", "token_flush_size", "chat_history_token_ratio", "insert_method")


def save_context(
    user: UserOption,
    session_id: str,
    ctx: Context[Any],
    *,
    serializer: BaseSerializer | None = None,
) -> None:
    """Store a context in place of the session's last one, and end the open exchange.

    It goes when the session is deleted. Call this from outside the workflow's steps.
    """
    user = resolve_user(user)
    _store(user, session_id, _dump(user, ctx, serializer))


async def asave_context(
    user: UserOption,
    session_id: str,
    ctx: Context[Any],
    *,
    serializer: BaseSerializer | None = None,
) -> None:
    """Like `save_context`. The context is read at once, on the loop that its run is on."""
    user = resolve_user(user)
    await async_twin(_store)(user, session_id, _dump(user, ctx, serializer))


def load_context(
    user: UserOption,
    session_id: str,
    workflow: Workflow,
    *,
    memory: BaseMemory | None = None,
    serializer: BaseSerializer | None = None,
) -> Context[Any] | None:
    """Return the session's context with its memory, for `workflow.run(ctx=...)`; or None.

    Pass `memory` if it had a budget, a scratchpad, a model or blocks of your own: those are not
    stored. Without a `serializer`, nothing is imported, and a class that is not loaded raises
    `DataError`.
    """
    user = resolve_user(user)
    if not isinstance(workflow, Workflow):
        raise ValidationError(
            f"workflow must be an agent or a Workflow, not {type(workflow).__name__}"
        )
    with user.thread(session_id, source=SOURCE).read() as view:
        data = view.get(_RECORD)
    if data is None:
        return None
    reader = _Serializer(user, serializer, workflow.runtime.get_serializer(workflow))
    if memory is not None:
        reader.memories[_key(memory)] = memory
    try:
        ctx: Context[Any] = Context.from_dict(workflow, json.loads(data), reader)
        # The state is otherwise first read in the run, which is too late for a clear error.
        _ = ctx.store
    except Exception:
        # The framework's messages quote the values that it could not read.
        raise reader.failure or DataError("The saved context does not fit this workflow.") from None
    return ctx


aload_context = async_twin(load_context)


def _dump(user: User, ctx: Context[Any], serializer: BaseSerializer | None) -> dict[str, Any]:
    if not isinstance(ctx, Context):
        raise ValidationError(f"ctx must be a Context, not {type(ctx).__name__}")
    writer = _Serializer(user, serializer)
    try:
        data = ctx.to_dict(writer)
        if writer.changed_prompt:
            # Again, now that the prompt's receipt is known not to hold.
            data = ctx.to_dict(writer)
    except ValueError as error:
        if writer.failure is None:
            raise
        # The framework puts the key of the state in front of the serializer's message.
        raise ValidationError(str(error)) from None
    # It also leaves out, with only a warning, a memory that it cannot write.
    if writer.failure:
        raise writer.failure
    return data


def _store(user: User, session_id: str, data: dict[str, Any]) -> None:
    thread = user.thread(session_id, source=SOURCE)
    with thread.write() as draft:
        draft.put(_RECORD, json.dumps(data).encode())
        draft.set_waiting(_waits_for(data))
    thread.end()


def _waits_for(context: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the events that a saved run cannot go on without."""
    if not context.get("is_running"):
        return []
    steps = context.get("workers", {}).values()
    waiters = [waiter for step in steps for waiter in step.get("collected_waiters", ())]
    unanswered = [waiter for waiter in waiters if waiter.get("resolved_event") is None]
    if waiters or context.get("deliveries") or any(s["queue"] or s["in_progress"] for s in steps):
        return [{"id": w["waiter_id"], "event": w["waiting_for_event"]} for w in unanswered]
    # A step returned an `InputRequiredEvent`, and left the run with nothing to do.
    return [{"id": None, "event": None}]


class _Serializer(JsonSerializer):
    def __init__(
        self, user: User, own: BaseSerializer | None, workflows: BaseSerializer | None = None
    ) -> None:
        super().__init__()
        self._user = user
        self._own = own
        self._allowlist = workflows if isinstance(workflows, JsonSerializer) else JsonSerializer()
        self.memories: dict[str, BaseMemory] = {}
        self.changed_prompt = False
        self.failure: Exception | None = None
        """The cause of the last error, which the framework wraps or swallows."""

    def serialize(self, value: Any) -> str:
        if isinstance(value, Memory) or _is_buffer_of_ours(value):
            self.memories[_key(value)] = value
            return f"{_POINTER}{json.dumps([_key(value), _recipe(value, self._user)])}}}"
        if isinstance(value, AgentInput | AgentSetup):
            value = value.model_copy(update={"input": self._storable(value.input)})
        elif isinstance(value, PendingReceipt) and self.changed_prompt:
            value = {}
        if self._own:
            return self._own.serialize(value)
        try:
            return super().serialize(value)
        except ValueError:
            self.failure = ValidationError(f"A {type(value).__name__} cannot be stored as JSON")
            raise self.failure from None

    def serialize_value(self, value: Any) -> Any:
        store = getattr(value, "chat_store", None) if isinstance(value, BaseMemory) else None
        if type(store) is not SimpleChatStore:
            return super().serialize_value(value)
        # From Pydantic 2.14 on, this store's own serializer fails on any message.
        data = super().serialize_value(value.model_copy(update={"chat_store": SimpleChatStore()}))
        data["value"]["chat_store"]["store"] = {
            key: [message.model_dump(mode="json") for message in chat]
            for key, chat in store.store.items()
        }
        return data

    def _storable(self, prompt: list[ChatMessage]) -> list[ChatMessage]:
        """Return a prompt that is yet to be sent, less its notes and the thinking after them."""
        bare = list(without_notes(prompt))
        if bare == prompt:
            return prompt
        self.changed_prompt = True
        return Prompter(MessageCodec()).build(bare, user=None, session_id=None).messages

    def deserialize(self, value: str) -> Any:
        if not value.startswith(_POINTER):
            return self._own.deserialize(value) if self._own else super().deserialize(value)
        [(key, recipe)] = json.loads(value).values()
        if key not in self.memories:
            if recipe is None:
                self.failure = ValidationError(
                    f"The memory of session {key!r} has parts that are not stored. Create it "
                    "again, and pass it to load_context as memory=."
                )
                raise self.failure
            self.memories[key] = _rebuild(self._user, key, **recipe)
        return self.memories[key]

    @contextmanager
    def validation_context(self) -> Iterator[None]:
        with self._own.validation_context() if self._own else super().validation_context():
            yield

    def resolve_class(self, qualified_name: str) -> type[Any]:
        origin, bracket, args = qualified_name.partition("[")
        try:
            cls: type[Any] = class_named(":".join(origin.rsplit(".", 1)) + bracket + args)
            if not issubclass(cls, BaseModel | Exception):
                raise DataError(f"The saved context holds a {qualified_name!r}, which is no model.")
        except DataError as error:
            self.failure = error
            raise
        with suppress(ImportError, AttributeError, ValueError):
            return self._allowlist.resolve_class(qualified_name)
        # The framework finds `Page[Row]` only if it was registered, so `Page` is what it checks.
        self._allowlist.resolve_class(origin)
        return cls


def _is_buffer_of_ours(value: Any) -> bool:
    return isinstance(value, BaseMemory) and isinstance(
        getattr(value, "chat_store", None), TurnkeepChatStore
    )


def _key(memory: Any) -> str:
    return str(getattr(memory, "session_id", None) or getattr(memory, "chat_store_key", ""))


def _recipe(memory: Any, user: User) -> dict[str, Any] | None:
    """Return the arguments from which `_rebuild` makes the same memory, if there are any."""
    store = getattr(memory, "sql_store", None) or memory.chat_store
    is_ours = isinstance(store, TurnkeepChatStore | TurnkeepDBChatStore) and store.user() == user
    if not is_ours or memory.tokenizer_fn is not get_tokenizer():
        return None
    if type(memory) is ChatMemoryBuffer:
        return {"kind": "buffer", "token_limit": memory.token_limit}
    if type(memory) not in (Memory, TurnkeepMemory):
        return None
    recall = prompter.plain_recall_tokens if (prompter := getattr(memory, "prompter", None)) else 0
    match memory.memory_blocks:
        case [RecallBlock(tokens=tokens)] if recall == 0:
            recall = tokens
        case [_, *_]:
            return None
    recipe = {name: getattr(memory, name) for name in _PLAIN_OPTIONS}
    recipe["insert_method"] = memory.insert_method.value
    if getattr(store, "delete_derived_facts", False):
        recipe["delete_derived_facts"] = True
    rebuilt = vars(_rebuild(user, memory.session_id, "memory", **recipe))
    same = recall is not None and all(
        value == rebuilt[name]
        for name, value in vars(memory).items()
        if name not in ("sql_store", "memory_blocks", "prompter")
    )
    return {"kind": "memory", "recall_tokens": recall, **recipe} if same else None


def _rebuild(user: User, key: str, kind: str, **options: Any) -> BaseMemory:
    if kind == "buffer":
        return ChatMemoryBuffer(chat_store=TurnkeepChatStore(user), chat_store_key=key, **options)
    return create_memory(user, key, **options)
