-- A turn's tool calls, results and attachments, as turnkeep/_parts.py describes them.
ALTER TABLE turns ADD COLUMN parts {value};
