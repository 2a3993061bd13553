-- Logical replication refuses to update a table that has no key.
{only_postgres} ALTER TABLE turnkeep_format ADD PRIMARY KEY (version);

-- On SQLite, how many erasures may have left bytes in the file since it was last rewritten.
ALTER TABLE turnkeep_format ADD COLUMN unscrubbed BIGINT NOT NULL DEFAULT 0;
-- For SQLite's generation: its schema version after our last VACUUM, and its generation before.
ALTER TABLE turnkeep_format ADD COLUMN vacuumed_version BIGINT;
ALTER TABLE turnkeep_format ADD COLUMN vacuumed_generation BIGINT;

-- How many of a job's attempts ended with the death of its worker.
ALTER TABLE jobs ADD COLUMN deaths BIGINT NOT NULL DEFAULT 0;
-- Null for a job of format 1.
ALTER TABLE jobs ADD COLUMN queued_at BIGINT;
-- 1 once its turn, item or session is deleted. If it then keeps failing, it is dropped.
ALTER TABLE jobs ADD COLUMN orphaned BIGINT NOT NULL DEFAULT 0;
