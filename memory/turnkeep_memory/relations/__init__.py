"""The default classifier: rules and a lexicon for English, with an embedder as support."""

from turnkeep_memory.relations.changes import SIMILAR
from turnkeep_memory.relations.claims import Reading
from turnkeep_memory.relations.judging import judge
from turnkeep_memory.relations.reading import read

__all__ = ["SIMILAR", "Reading", "judge", "read"]
