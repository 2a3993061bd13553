"""Reads "forget that…" in a user's turn, and says which statements it is about.

Forgetting cannot be undone, so a request that is vague, or that only sets something aside for one
answer, is about nothing. It is read in English.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from turnkeep_memory.extraction.authorship import forgetting_sentences
from turnkeep_memory.extraction.lexicon import spell_out
from turnkeep_memory.extraction.orders import FOR_NOW
from turnkeep_memory.recall.ledger import Wording
from turnkeep_memory.relations.propositions import Proposition
from turnkeep_memory.search.words import STOP_WORDS, terms

_LONGEST = 300
_MOST = 10
_ARTICLES = frozenset(terms("a an the"))
_ENDS_PHRASE = STOP_WORDS.union(terms("called named since now"))
_TOLD = "i (?:ever |just )?(?:said|told you|mentioned)"
_REQUEST = re.compile(
    r"(?:(?:please|also|and|just|now|ok|okay|actually),? )*"
    r"(?:(?:can|could|would|will) you |i(?: want| need| would like|['’]d like) you to )?"
    r"(?:please |also |just )*forget (?:"
    rf"(?:what|everything|all)(?: that)? (?:{_TOLD} |you know )?about (?P<topic>[^,]+)"
    r"|where (?P<place>i (?:live|work))"
    rf"|(?:(?:the fact )?that |(?=i\b))(?:{_TOLD} (?:that )?)?"
    r"(?P<statement>(?!i (?:\w+ )?(?:asked|said|told|mentioned))(?:i|we|my|our)\b[^,]+)"
    r"|(?:about )?(?P<own>my [^,]+)"
    r")(?P<rest>,.*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, repr=False)
class ForgetRequest:
    kind: Literal["statement", "topic", "attribute"]
    """It repeats a statement, names a topic, or names an attribute without its value."""
    wording: Wording

    def covers(self, said: Wording) -> bool:
        """Whether `said` is what the user asks to forget."""
        asked = self.wording
        if not (asked.keywords & said.keywords or set(asked.keys).intersection(said.keys)):
            return False
        stated = said.reading.stated
        if self.kind == "attribute":
            slots = {each.slot for each in asked.reading.stated if each.slot}
            return any(each.slot in slots and not each.subject for each in stated)
        if self.kind == "topic":
            is_own = asked.text.lower().startswith("my ")
            return asked.keywords <= said.keywords and (
                not is_own or any(self._is_about_us(each) for each in stated)
            )
        # The rules take "I have a dog" for a part of "I am afraid of dogs", so wording counts too.
        has_slots = all(each.slot for each in asked.reading.stated)
        return self._is_part_of(stated) and (has_slots or _has_words(said.text, asked.text))

    def _is_about_us(self, said: Proposition) -> bool:
        """Whether its subject is the user, or someone whom the request names."""
        return set(said.subject.split()) <= {
            t for p in self.wording.reading.stated for t in _all(p)
        }

    def _is_part_of(self, stated: list[Proposition]) -> bool:
        """Whether each of its propositions is made there, perhaps with more detail."""
        asked = self.wording.reading.stated
        return bool(asked) and all(
            any(
                part.shares_subject(whole)
                and (part.stance, part.slot, part.negated)
                == (whole.stance, whole.slot, whole.negated)
                and part.value <= whole.value
                for whole in stated
            )
            for part in asked
        )


def _has_words(said: str, asked: str) -> bool:
    """Whether a phrase of `said` has the words of `asked` in order, and ends on the last of them.

    "I have type 2 diabetes" has "I have diabetes", but "I have a dog allergy" lacks "I have a dog".
    """
    wanted = [term for term in _terms(asked) if term not in _ARTICLES]
    for phrase in re.split(r"[,;:(]", said):
        rest = iter(_terms(phrase))
        if all(term in rest for term in wanted) and next(rest, None) in (None, *_ENDS_PHRASE):
            return True
    return False


def _terms(text: str) -> list[str]:
    return list(terms(spell_out(text.lower().replace("’", "'"))))


def _all(proposition: Proposition) -> set[str]:
    return {*proposition.subject.split(), *proposition.terms}


def forget_requests(text: str) -> list[ForgetRequest]:
    """Return the requests that the user typed in a turn. One in pasted text does not count."""
    requests = []
    for sentence in forgetting_sentences(text)[:_MOST]:
        words = re.sub(r"(?:,? please)?[.!?]*$", "", " ".join(sentence[:_LONGEST].split()))
        if len(sentence) > _LONGEST or FOR_NOW.search(words):
            continue
        # "Forget my budget, what is best?" only sets it aside, unless it is asked with a please.
        if not (match := _REQUEST.fullmatch(words)) or (
            match["rest"] and "please" not in words[: match.start("rest")].lower()
        ):
            continue
        if match["statement"]:
            request = ForgetRequest("statement", Wording.of(match["statement"]))
        elif match["place"]:
            request = ForgetRequest("attribute", Wording.of(f"{match['place']} at Somewhere"))
        else:
            request = ForgetRequest("topic", Wording.of(match["topic"] or match["own"]))
        if request.wording.keywords:
            requests.append(request)
    return requests
