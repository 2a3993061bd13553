"""The default classifier: rules and a lexicon for English, with an embedder as support."""

from turnkeep.engine.formation.relations.changes import SIMILAR
from turnkeep.engine.formation.relations.claims import Reading
from turnkeep.engine.formation.relations.judging import judge
from turnkeep.engine.formation.relations.reading import read

__all__ = ["SIMILAR", "Reading", "judge", "read"]
