"""Ranking by words and by meaning, in memory. The engine and the HTTP client share it."""
