"""Turnkeep for CrewAI: history and recall for crews and flows, and storage for `Memory`."""

from turnkeep import requires_extra

with requires_extra("crewai"):
    from turnkeep_crewai._context import MessageCodec, TurnkeepContext
    from turnkeep_crewai._crew import TurnkeepCrew
    from turnkeep_crewai._embedder import embedder_config
    from turnkeep_crewai._migrate import amigrate, migrate
    from turnkeep_crewai._persistence import TurnkeepFlowPersistence
    from turnkeep_crewai._storage import TurnkeepStorage
    from turnkeep_crewai._tool import recall_tool

__all__ = [
    "MessageCodec",
    "TurnkeepContext",
    "TurnkeepCrew",
    "TurnkeepFlowPersistence",
    "TurnkeepStorage",
    "amigrate",
    "embedder_config",
    "migrate",
    "recall_tool",
]
