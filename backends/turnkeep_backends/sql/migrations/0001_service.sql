-- The keys of `turnkeep serve`. A key itself is never stored: only its SHA-256 is.
CREATE TABLE api_keys (
    id {name} PRIMARY KEY,
    digest {name} NOT NULL UNIQUE,
    -- Null reaches every tenant.
    tenant {name},
    max_adds BIGINT,
    max_retrievals BIGINT,
    adds BIGINT NOT NULL DEFAULT 0,
    retrievals BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);

CREATE TABLE api_usage (
    key_id {name} NOT NULL REFERENCES api_keys (id) ON DELETE CASCADE,
    -- Days since 1970, in UTC.
    day BIGINT NOT NULL,
    adds BIGINT NOT NULL DEFAULT 0,
    retrievals BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (key_id, day)
);

-- Browsers that are signed in to the inspector, by the SHA-256 of their cookie.
CREATE TABLE api_sign_ins (
    digest {name} PRIMARY KEY,
    key_id {name} NOT NULL REFERENCES api_keys (id) ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
