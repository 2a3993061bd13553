"""Facts on SQL: dated sayings and the verdicts between them, read through a cached ledger."""

from turnkeep.engine.memory.facts import Facts

__all__ = ["Facts"]
