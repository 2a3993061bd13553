"""The default classifier: how a later English statement bears on an earlier one."""

from turnkeep_memory.relations.judging import SIMILAR, judge
from turnkeep_memory.relations.propositions import Reading
from turnkeep_memory.relations.reading import read

__all__ = ["SIMILAR", "Reading", "judge", "read"]
