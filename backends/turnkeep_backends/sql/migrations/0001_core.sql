-- Times are microseconds since 1970, in UTC.

CREATE TABLE turnkeep_format (
    version BIGINT NOT NULL,
    -- Keys the codec's digests, and tells a wrong encryption key at once.
    secret {value}
);
INSERT INTO turnkeep_format (version) VALUES (1);

-- All of a user's rows hang on this one, so deleting it erases them.
CREATE TABLE users (
    id {id},
    tenant {name} NOT NULL,
    name {name} NOT NULL,
    -- Rises with every write that locks the user.
    version BIGINT NOT NULL DEFAULT 0,
    -- Rises with every write that deletes a turn or an item.
    removals BIGINT NOT NULL DEFAULT 0,
    UNIQUE (tenant, name)
);

-- One row for each source that wrote to a session. Its id is the thread's incarnation.
CREATE TABLE sessions (
    id {id},
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    name {name} NOT NULL,
    source {name} NOT NULL,
    -- Null until a thread commits here.
    revision {name},
    epoch BIGINT NOT NULL DEFAULT 0,
    top_seq BIGINT NOT NULL DEFAULT -1,
    pinned BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (user_id, name, source)
);

CREATE TABLE turns (
    id {id},
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    user_id BIGINT NOT NULL,
    -- Turns sort by (place, id). It is the turn's seq, or else the highest one before it.
    place BIGINT NOT NULL,
    seq BIGINT,
    role {name} NOT NULL,
    ref {name},
    idempotency_key {name},
    occurred_at BIGINT,
    created_at BIGINT NOT NULL,
    content {value} NOT NULL,
    payload {value},
    metadata {value}
);
CREATE INDEX turns_in_order ON turns (session_id, place, id);
CREATE INDEX turns_of_user ON turns (user_id, id);
CREATE UNIQUE INDEX turns_by_ref ON turns (session_id, ref) WHERE ref IS NOT NULL;
CREATE UNIQUE INDEX turns_by_key ON turns (session_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

CREATE TABLE records (
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    key {name} NOT NULL,
    value {value} NOT NULL,
    PRIMARY KEY (session_id, key)
);

-- Whose a thread id is, for frameworks whose ids are not tied to a user.
CREATE TABLE claims (
    session_id {ref_id} REFERENCES sessions (id) ON DELETE CASCADE,
    tenant {name} NOT NULL,
    source {name} NOT NULL,
    name {name} NOT NULL,
    UNIQUE (tenant, source, name)
);

CREATE TABLE items (
    id {id},
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    source {name} NOT NULL,
    -- Each segment as a JSON string followed by a comma, so a prefix is whole segments.
    namespace {name} NOT NULL,
    key {name} NOT NULL,
    -- The user's version at the last change, which no two items share.
    version BIGINT NOT NULL,
    -- For a tenant's item, the user whose erasure removes it.
    owner_id BIGINT REFERENCES users (id) ON DELETE CASCADE,
    indexed BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    ttl BIGINT,
    expires_at BIGINT,
    -- The caller's own vectors: rows of this many little-endian float32.
    dimensions BIGINT,
    value {value} NOT NULL,
    text {value},
    metadata {value},
    vectors {value},
    UNIQUE (user_id, source, namespace, key)
);
CREATE INDEX items_in_order ON items (user_id, source, namespace, version, expires_at);
CREATE INDEX items_by_version ON items (user_id, version);
CREATE INDEX items_of_owner ON items (owner_id) WHERE owner_id IS NOT NULL;
CREATE INDEX items_by_expiry ON items (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE jobs (
    id {id},
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    kind {name} NOT NULL,
    -- The public id of the turn or item that it is about.
    subject {name},
    session {name},
    attempts BIGINT NOT NULL DEFAULT 0,
    -- When it may next be taken, which is when its lease ends if it has a worker. Null is never.
    due_at BIGINT,
    worker {name},
    error {name},
    payload {value}
);
CREATE INDEX jobs_of_user ON jobs (user_id, kind, id);
