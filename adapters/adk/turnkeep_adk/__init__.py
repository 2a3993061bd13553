"""Turnkeep for Google ADK."""
