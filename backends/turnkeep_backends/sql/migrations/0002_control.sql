-- Who said a user turn, and so its sayings. Null is the user who owns the row.
ALTER TABLE turns ADD COLUMN speaker {name};
CREATE INDEX turns_by_speaker ON turns (speaker) WHERE speaker IS NOT NULL;
ALTER TABLE sayings ADD COLUMN speaker {name};
CREATE INDEX sayings_by_speaker ON sayings (speaker) WHERE speaker IS NOT NULL;

-- 1 while the turn is taken back. It stays in history, and memory may not rest on it.
ALTER TABLE turns ADD COLUMN retracted BIGINT NOT NULL DEFAULT 0;
CREATE INDEX turns_retracted ON turns (user_id) WHERE retracted = 1;
-- 1 if it was said during a pause or in a temporary chat, so that an edit of it teaches nothing.
ALTER TABLE turns ADD COLUMN muted BIGINT NOT NULL DEFAULT 0;

-- What a caller has set for a session, over all its sources. It may have no turn yet.
CREATE TABLE session_settings (
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    name {name} NOT NULL,
    remember BIGINT NOT NULL DEFAULT 1,
    PRIMARY KEY (user_id, name)
);
ALTER TABLE users ADD COLUMN paused BIGINT NOT NULL DEFAULT 0;

-- Derived: 1 while its turn is retracted or its session does not remember.
ALTER TABLE sayings ADD COLUMN withheld BIGINT NOT NULL DEFAULT 0;
-- 1 if it was queued while its user was paused or its session did not remember.
ALTER TABLE jobs ADD COLUMN muted BIGINT NOT NULL DEFAULT 0;
-- 1 if it may be a request to forget, which must see all that the jobs before it stored.
ALTER TABLE jobs ADD COLUMN alone BIGINT NOT NULL DEFAULT 0;

-- Rises with every write that changes the text of a stored turn, which only an erasure does.
ALTER TABLE users ADD COLUMN rewrites BIGINT NOT NULL DEFAULT 0;
