"""What follows from a claim without being said: a vegan eats no meat."""

from collections.abc import Iterator

from turnkeep_memory.relations.claims import Claim, Stance
from turnkeep_memory.relations.lexicon import lexicon


def implications(claim: Claim) -> Iterator[Claim]:
    lex, terms = lexicon(), claim.terms

    def holds(*concepts: str) -> Claim:
        return Claim(subject=claim.subject, value=frozenset(concepts), implied=True)

    def denied(concept: str, stance: Stance = "holds", *, ended: bool = False) -> Claim:
        return Claim(
            subject=claim.subject,
            stance=stance,
            slot=frozenset([concept] if concept.startswith("@") else []),
            value=frozenset([] if concept.startswith("@") else [concept]),
            negated=True,
            ended=ended,
            implied=True,
        )

    if claim.stance != "holds":
        return
    if claim.negated:
        if "eat" in terms and not claim.ended and not terms & lex.lists["meals"]:
            yield holds("dietary restriction")
        if terms == {"job"}:
            yield from (denied(slot, ended=claim.ended) for slot in ("@employer", "@field"))
        if "licence" in terms:
            yield denied("drive", ended=claim.ended)
        return
    if claim.slot == {"@employer"}:
        yield denied("job hunt", "any", ended=True)
    if claim.slot and claim.slot != {"@count"}:
        return
    for term in claim.gist:
        if not claim.past and len(claim.gist - claim.scope) == 1:
            yield from (denied(thing, "any") for thing in lex.rules_out.get(term, ()))
        if term in claim.value and (claim.past or len(claim.gist - claim.scope) == 1):
            yield from (denied(thing, "any", ended=True) for thing in lex.ends.get(term, ()))
    if terms & {"allergy", "intolerance"}:
        foods = {"dairy" if term == "lactose" else term for term in terms}
        yield from (denied(food) for food in sorted(foods) if lex.is_a(food, "food"))
    if claim.action == "fear" and len(terms) == 2:
        yield denied(min(terms - {"fear"}), "likes")
    if terms == {"roommate"}:
        yield Claim(subject=claim.subject, slot=frozenset(["@household"]), implied=True)
    if len(terms) == 1 and lex.is_a(min(terms), "spouse"):
        yield holds("married")
