"""The back end on SQL: SQLite and PostgreSQL. `backend.Engine` puts it together."""
