"""The classifier's verdicts. A reason names the rule, and never quotes a statement."""

from turnkeep._models import Verdict

NEW = Verdict("new", "It has no bearing on what was said before.")
RELATED = Verdict("related", "It is on the same topic, and both can be true.")
ANOTHER_DATE = Verdict("related", "It says the same of another date.")
UNSURE = Verdict("related", "It may be a new value, but does not say so. Both are kept.")
DETAILED = Verdict("extends", "It adds detail to the earlier statement.")

SAME_WORDS = Verdict("duplicate", "It was said before in the same words.")
RESTATED = Verdict("duplicate", "It says the same in other words.")

ENDED = Verdict("replaces", "It says that what was true before has ended.")
REVERSED = Verdict("replaces", "It reverses the earlier statement, and says that this is a change.")
NEW_VALUE = Verdict("replaces", "It gives a new value for something that has one at a time.")
SWITCHED = Verdict("replaces", "It reports a change to another thing of the same kind.")

DENIED = Verdict("contradicts", "One denies what the other says, and no change is mentioned.")
EXCLUDED = Verdict("contradicts", "They exclude each other, and no change is mentioned.")
FIXED = Verdict("contradicts", "It gives another value for something that does not change.")
IN_PART = Verdict("contradicts", "It overturns a part of the earlier statement, but not all.")
