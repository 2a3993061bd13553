"""A user's memory as JSON entries, for export and import. docs/format.md describes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from turnkeep._models import Verdict
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.memory.facts import SqlMemory
from turnkeep_backends.sql.memory.tombstones import Tombstone, forgotten, of_words
from turnkeep_backends.sql.memory.utterances import Utterances
from turnkeep_backends.transfer.memory_entries import (
    SayingEntry,
    TombstoneEntry,
    UtteranceEntry,
    VerdictEntry,
    parse_entry,
)
from turnkeep_memory.recall import relating
from turnkeep_memory.recall.ledger import Ledger, NewSaying, Wording
from turnkeep_memory.recall.quotes import Question, QuotableTurn, Sentence, Span
from turnkeep_memory.recall.timeline import Details

_DETAILS = SayingEntry.model_fields.keys() & Details.__dataclass_fields__.keys()


def dump(memory: SqlMemory, db: Reader, user_id: int) -> Iterator[dict[str, Any]]:
    """Yield a user's memory as JSON entries. Read from a snapshot to get one moment."""
    rows, tombstones, utterances = memory.rows, memory.tombstones, memory.utterances
    for turn in utterances.read_all(db, user_id):
        yield {
            "type": "utterance",
            "source_id": turn.id,
            "said_at": turn.said_at.isoformat(),
            "sentences": [_dump_sentence(sentence) for sentence in turn.sentences],
        }
    rows.refresh(db, user_id, ledger := Ledger())
    for saying in sorted(ledger.sayings.values(), key=lambda saying: saying.place):
        yield {
            "type": "saying",
            "text": ledger.wordings[saying.wording].text,
            "said_at": clock.at_offset(saying.said_at, saying.details.utc_offset).isoformat(),
            "created_at": saying.created_at.isoformat(),
            "source_id": saying.source_id,
            **({"speaker": saying.speaker} if saying.speaker else {}),
        } | {name: value for name, value in saying.details.as_json().items() if name in _DETAILS}
    for earlier, later, verdict in sorted(
        (ledger.wordings[earlier].text, ledger.wordings[later].text, (verdict.kind, verdict.reason))
        for later, verdicts in ledger.verdicts.items()
        for earlier, verdict in verdicts.items()
    ):
        kind, reason = verdict
        yield {
            "type": "verdict",
            "earlier": earlier,
            "later": later,
            "kind": kind,
            "reason": reason,
        }
    for tombstone in tombstones.list(db, user_id):
        yield {
            "type": "tombstone",
            "fingerprint": tombstone.fingerprint,
            "said_at": clock.from_micros(tombstone.said_at).isoformat(),
            "source_id": tombstone.source_id,
        }


def _dump_sentence(sentence: Sentence) -> dict[str, Any]:
    entry: dict[str, Any] = {"span": [*sentence.span]}
    if question := sentence.question:
        entry["question"] = {"source_id": question.turn_id, "span": [*question.span]}
    return entry


def _load_turn(entry: UtteranceEntry, source_ids: Mapping[str, str]) -> QuotableTurn:
    """Return a turn's positions. Its words are in history, and an unmapped id matches no turn."""
    turn_id = source_ids.get(entry.source_id, "")
    turn = QuotableTurn(id=turn_id, session_id="", said_at=entry.said_at, content="")
    for each in entry.sentences:
        turn.sentences.append(sentence := Sentence(turn=turn, span=Span(*each.span)))
        if asked := each.question:
            sentence.question = Question(source_ids.get(asked.source_id, ""), Span(*asked.span), "")
    return turn


def _load_turns(utterances: Utterances, tx: Tx, user_id: int, turns: list[QuotableTurn]) -> None:
    """Of a turn that both sides have, only the sentences that neither has forgotten stay."""
    spans = {turn.id: {sentence.span for sentence in turn.sentences} for turn in turns}
    row_ids = [row_id for turn in turns if (row_id := ids.turn_row(turn.id))]
    held = utterances.read(tx, user_id, row_ids, withheld=True)
    utterances.delete(tx, [s for t in held for s in t.sentences if s.span not in spans[t.id]])
    utterances.insert(tx, user_id, turns)


def load(
    memory: SqlMemory,
    tx: Tx,
    user_id: int,
    entries: Iterable[Mapping[str, Any]],
    source_ids: Mapping[str, str],
) -> int:
    """Add all the entries of one user's dump, and return how many sayings were not yet held.

    `source_ids` gives the ids here of the turns and items that the entries cite.
    """
    rows, tombstones, utterances = memory.rows, memory.tombstones, memory.utterances
    drafts: list[NewSaying] = []
    verdicts: relating.Verdicts = {}
    imported: list[Tombstone] = []
    turns: list[QuotableTurn] = []
    for entry in map(parse_entry, entries):
        if isinstance(entry, VerdictEntry):
            verdicts[entry.earlier, entry.later] = Verdict(entry.kind, entry.reason)
            continue
        if isinstance(entry, UtteranceEntry):
            turns.append(_load_turn(entry, source_ids))
            continue
        # An id that was not mapped could be that of another turn here.
        source_id = source_ids.get(entry.source_id or "")
        if isinstance(entry, TombstoneEntry):
            imported.append(Tombstone(entry.fingerprint, clock.to_micros(entry.said_at), source_id))
        else:
            drafts.append(
                NewSaying(
                    wording=Wording.of(entry.text),
                    said_at=entry.said_at,
                    created_at=entry.created_at,
                    source_id=source_id,
                    speaker=entry.speaker,
                    details=Details(**{name: getattr(entry, name) for name in _DETAILS}),
                )
            )
    _load_turns(utterances, tx, user_id, turns)
    if not (drafts or imported):
        return 0
    dumped = {draft.wording.text for draft in drafts}
    forgotten_there = {tombstone.fingerprint: tombstone.said_at for tombstone in imported}
    # A side that never knew of a forgetting cannot have said the words anew after it.
    only_here = {
        tombstone.fingerprint for tombstone in tombstones.list(tx, user_id)
    } - forgotten_there.keys()
    with rows.ledger(tx, user_id) as ledger:
        texts = {saying: ledger.wordings[saying.wording].text for saying in ledger.sayings.values()}
    held = {(text, saying.said_at, saying.source_id) for saying, text in texts.items()}
    kept = {(draft.wording.text, draft.said_at) for draft in drafts}
    if doomed := {
        saying: text
        for saying, text in (texts.items() if imported else ())
        if (text, saying.said_at) not in kept
        and clock.to_micros(saying.said_at) <= forgotten_there.get(of_words(text), -math.inf)
    }:
        utterances.delete_sources(tx, user_id, [(s.source_id, doomed[s]) for s in doomed])
        rows.delete(tx, user_id, list(doomed))
    with rows.ledger(tx, user_id) as ledger:
        new = [d for d in drafts if (d.wording.text, d.said_at, d.source_id) not in held]
        drafts = [d for d in new if not only_here or of_words(d.wording.text) not in only_here]
        drafts = list(tombstones.without_replays(tx, user_id, drafts, reworded=False))
        utterances.delete_sources(tx, user_id, forgotten(new, drafts))
        # The dump has the last word on its own statements, even by saying nothing.
        groups = [
            [pair for pair in pairs if not dumped.issuperset(side.text for side in pair)]
            for pairs in relating.candidates(ledger, drafts, among_drafts=False)
        ]
        if drafts:
            rows.insert(tx, user_id, ledger, drafts, relating.by_rules(groups, verdicts))
    tombstones.add(tx, user_id, imported)
    if drafts:
        memory.marks.derive(tx, user_id)
    return len(drafts)
