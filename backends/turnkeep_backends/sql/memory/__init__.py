"""Facts on SQL: dated sayings and the verdicts between them, read through a cached ledger."""

from turnkeep_backends.sql.memory.facts import SqlMemory

__all__ = ["SqlMemory"]
