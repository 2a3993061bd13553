"""How a user's words become facts: exclusion, extraction, dating and classification."""
