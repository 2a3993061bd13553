"""Which user a running graph is working for."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from turnkeep import Keep, User
from turnkeep.kit import DirectoryExchange
from turnkeep_langgraph._compat import CHECKPOINTER_KEY
from turnkeep_langgraph._owner import SOURCE, UserOption, user_id_of
from turnkeep_langgraph._saver import TurnkeepSaver


def save_redaction(config: RunnableConfig, messages: Sequence[BaseMessage]) -> None:
    """Make sure that what a guardrail has just taken out of the question cannot be recalled."""
    saver = config.get("configurable", {}).get(CHECKPOINTER_KEY)
    if isinstance(saver, TurnkeepSaver) and messages and messages[-1].type == "human":
        saver._save_edit(config, messages[-1])


def user_of_run(keep: Keep, config: RunnableConfig, user: UserOption) -> User | None:
    """Return the user that `user`, the graph's saver or the call names, else the thread's owner.

    Another checkpointer's thread has no owner, even if a stored thread has the same id.
    """
    saver = config.get("configurable", {}).get(CHECKPOINTER_KEY)
    threads = saver._threads if isinstance(saver, TurnkeepSaver) else None
    if threads and user is None:
        user_id = threads.user_id(config)
    else:
        user_id = user_id_of(keep, config, user)
    if user_id is not None:
        return keep.user(user_id)
    if threads is None:
        return None
    # The run's first checkpoint, which fixes the owner, may still be on its way.
    thread = threads.exchange(config, fresh=True).thread
    if thread.user.keep is keep:
        return thread.user
    same = DirectoryExchange(keep.directory(SOURCE), thread.session_id, fresh=True)
    return same.thread.user if same.exists() else None
