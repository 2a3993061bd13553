-- Facts are not stored. They are derived from dated sayings and the verdicts between their
-- wordings, so they do not depend on the order in which turns arrive or are deleted.

CREATE TABLE memories (
    user_id {ref_id} REFERENCES users (id) ON DELETE CASCADE,
    -- The user's version at the last change. The rows that it wrote carry the same.
    revision BIGINT NOT NULL,
    -- The revision of the last change that removed rows.
    epoch BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE wordings (
    id {id},
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    model {name},
    -- JSON: the text, the keys that find what it bears on, and its themes.
    body {value} NOT NULL,
    vector {value}
);
CREATE INDEX wordings_of_user ON wordings (user_id, revision);

CREATE TABLE sayings (
    id {id},
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    wording_id BIGINT NOT NULL REFERENCES wordings (id) ON DELETE CASCADE,
    -- The public id of the turn or item, which may be gone.
    source_id {name},
    said_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    details {value} NOT NULL
);
CREATE INDEX sayings_of_user ON sayings (user_id, revision);
CREATE INDEX sayings_of_wording ON sayings (wording_id);
CREATE INDEX sayings_by_source ON sayings (user_id, source_id);

-- What it means for `later` to be said after `earlier`. Unrelated pairs have no row.
CREATE TABLE verdicts (
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    earlier BIGINT NOT NULL REFERENCES wordings (id) ON DELETE CASCADE,
    later BIGINT NOT NULL REFERENCES wordings (id) ON DELETE CASCADE,
    kind {name} NOT NULL,
    reason {value} NOT NULL,
    PRIMARY KEY (earlier, later)
);
CREATE INDEX verdicts_of_user ON verdicts (user_id, revision);
CREATE INDEX verdicts_by_later ON verdicts (later);

-- Fingerprints of forgotten words and of their turns.
CREATE TABLE tombstones (
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    -- The codec's digest of `fingerprint`, which alone means the same in another database.
    digest {name} NOT NULL,
    fingerprint {value} NOT NULL,
    said_at BIGINT NOT NULL,
    source_id {name},
    -- The user's last job that was queued at the time.
    job_id BIGINT NOT NULL,
    PRIMARY KEY (user_id, digest)
);

-- Turns that went to extraction without being kept in history, so that a replay is noticed.
CREATE TABLE ingested (
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    digest {name} NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (user_id, digest)
);
CREATE INDEX ingested_by_age ON ingested (user_id, created_at);
