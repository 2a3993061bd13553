"""From what a user has said to what is recalled: facts over time, their ranking, and briefs."""
