-- The one record of the turns that memory may rest on: those that extraction has read. It is
-- written in the same transaction as their sayings. Turns of format 1 have no row.
CREATE TABLE utterances (
    turn_id {ref_id} REFERENCES turns (id) ON DELETE CASCADE,
    user_id BIGINT NOT NULL,
    said_at BIGINT NOT NULL,
    -- The writer's, in seconds.
    utc_offset BIGINT NOT NULL
);
CREATE INDEX utterances_by_time ON utterances (user_id, said_at);

-- What may be quoted of such a turn, as positions in its content. Forgetting deletes rows.
CREATE TABLE sentences (
    turn_id BIGINT NOT NULL REFERENCES utterances (turn_id) ON DELETE CASCADE,
    start_at BIGINT NOT NULL,
    stop_at BIGINT NOT NULL,
    -- For a short answer, the assistant's question, which its vector covers too.
    question_id BIGINT REFERENCES turns (id) ON DELETE CASCADE,
    question_start_at BIGINT,
    question_stop_at BIGINT,
    -- Null for a sentence that goes by the vector of its turn.
    model {name},
    vector {value},
    PRIMARY KEY (turn_id, start_at)
);
CREATE INDEX sentences_by_question ON sentences (question_id) WHERE question_id IS NOT NULL;
