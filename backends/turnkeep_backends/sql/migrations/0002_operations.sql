-- Logical replication refuses to update a table that has no key.
{only_postgres} ALTER TABLE turnkeep_format ADD PRIMARY KEY (version);

-- For SQLite's generation: its schema version after our last VACUUM, and its generation before.
ALTER TABLE turnkeep_format ADD COLUMN vacuumed_version BIGINT;
ALTER TABLE turnkeep_format ADD COLUMN vacuumed_generation BIGINT;
