"""Turnkeep for the OpenAI Agents SDK."""
