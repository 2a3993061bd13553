"""Reads the files that `turnkeep import` takes, and verifies a copy."""
