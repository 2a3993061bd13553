"""Working memory: what the model sees of a history, and what an agent keeps while it works."""

from turnkeep.context.budget import Budget
from turnkeep.context.codec import Codec, Part
from turnkeep.context.dicts import DictCodec
from turnkeep.context.media import media_tokens
from turnkeep.context.notes import CLOSE as NOTE_CLOSE
from turnkeep.context.notes import OPEN as NOTE_OPEN
from turnkeep.context.notes import escape as escape_markers
from turnkeep.context.prompter import OnRecall, OnRecallError, Prompt, Prompter
from turnkeep.context.scratchpad import Scratchpad
from turnkeep.context.session import Session
from turnkeep.context.tokens import estimate_tokens
from turnkeep.context.tool_cache import ToolCache

__all__ = [
    "NOTE_CLOSE",
    "NOTE_OPEN",
    "Budget",
    "Codec",
    "DictCodec",
    "OnRecall",
    "OnRecallError",
    "Part",
    "Prompt",
    "Prompter",
    "Scratchpad",
    "Session",
    "ToolCache",
    "escape_markers",
    "estimate_tokens",
    "media_tokens",
]
