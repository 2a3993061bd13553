"""Turnkeep for the OpenAI Agents SDK: a session, and an input filter that recalls facts."""

from turnkeep import requires_extra

with requires_extra("openai-agents"):
    from turnkeep_openai_agents._filter import TurnkeepInputFilter
    from turnkeep_openai_agents._migrate import amigrate, migrate
    from turnkeep_openai_agents._session import TurnkeepSession

__all__ = ["TurnkeepInputFilter", "TurnkeepSession", "amigrate", "migrate"]
