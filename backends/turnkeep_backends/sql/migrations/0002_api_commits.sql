-- The commits that the server has stored. A client that lost a reply sends its commit again, and
-- a client that is a few commits behind is sent only the records that they changed.
CREATE TABLE api_commits (
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    name {name} NOT NULL,
    -- The revision that the thread was at before.
    parent {name},
    -- The keys of the records that it put, as a JSON array.
    keys {value},
    PRIMARY KEY (session_id, name)
);
