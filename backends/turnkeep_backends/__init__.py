"""Where data is kept: `sql` for SQLite and PostgreSQL, `http` for a hosted service.

Internal. Programs reach a back end through `turnkeep.connect`.
"""
