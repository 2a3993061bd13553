-- An embedding holds one signed byte for each dimension, scaled so that the largest is 127.
CREATE TABLE turn_vectors (
    turn_id {ref_id} REFERENCES turns (id) ON DELETE CASCADE,
    model {name} NOT NULL,
    vector {value} NOT NULL
);

CREATE TABLE item_vectors (
    item_id {ref_id} REFERENCES items (id) ON DELETE CASCADE,
    model {name} NOT NULL,
    vector {value} NOT NULL
);

CREATE TABLE summaries (
    user_id BIGINT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    session {name} NOT NULL,
    last_turn_id BIGINT NOT NULL,
    -- The class of the summariser that wrote it, or empty if it is extractive.
    method {name} NOT NULL,
    text {value} NOT NULL,
    PRIMARY KEY (user_id, session)
);
