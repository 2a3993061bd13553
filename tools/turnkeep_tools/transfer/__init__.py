"""Moving data in and out: the export format, and plain chat transcripts."""
