"""Removes facts for good: on request, and with the turns or items that they rest on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from turnkeep._backend import AGENT_SOURCE, Owner
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.memory.forming import rewords
from turnkeep_backends.sql.memory.quoting import Quoting, queued_restating
from turnkeep_backends.sql.memory.rows import Rows
from turnkeep_backends.sql.memory.tombstones import Tombstone, Tombstones, of_words
from turnkeep_backends.sql.memory.utterances import Utterances
from turnkeep_backends.sql.queue import Apply, ExtractionInput, Job
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.extraction.authorship import takes_back_last_turn
from turnkeep_memory.recall.forget_requests import ForgetRequest, forget_requests, own_names
from turnkeep_memory.recall.ledger import Ledger, Wording
from turnkeep_memory.recall.quotes import QuotableTurn, Sentence
from turnkeep_memory.recall.timeline import Saying
from turnkeep_memory.search.words import keywords

_TURN_BEFORE = (
    "SELECT t.id FROM turns request JOIN turns t ON t.session_id = request.session_id"
    " AND (t.place, t.id) < (request.place, request.id) AND t.role = 'user' AND t.retracted = 0"
    " AND coalesce(t.speaker, '') = coalesce(request.speaker, '')"
    " WHERE request.id = ? ORDER BY t.place DESC, t.id DESC LIMIT 1"
)


class Forgetting:
    """Methods that take a transaction expect the user to be locked in it."""

    def __init__(
        self,
        tables: Tables,
        rows: Rows,
        stones: Tombstones,
        utterances: Utterances,
        quoting: Quoting,
    ) -> None:
        self._db = tables.db
        self._jobs = tables.jobs
        self._rewords = rewords(tables)
        self._rows = rows
        self._stones = stones
        self._utterances = utterances
        self._quoting = quoting

    def forget(self, owner: Owner, fact_ids: Collection[str]) -> list[str]:
        """Forget facts and their versions in one write, and return the ids removed."""
        restating: list[Sentence] = []
        queued: list[QuotableTurn] = []
        with users.reading(self._db, owner) as reader:
            if reader:
                with self._db.snapshot() as tx, self._rows.ledger(tx, reader.id) as ledger:
                    sayings = ledger.sayings_behind(fact_ids)
                    said = {(s.speaker, ledger.wordings[s.wording]) for s in sayings}
                    # Read first: a turn that is extracted meanwhile is then in one of the lists.
                    jobs = self._jobs.extractions(tx, reader.id) if said else []
                queued = [*queued_restating(jobs, said)]
                if self._quoting.has_any(reader):
                    restating = [*self._quoting.restating(reader, said)]
        with self._db.write() as tx:
            if (user := users.lock_existing(tx, owner)) is None:
                return []
            with self._rows.ledger(tx, user.id) as ledger:
                removed = [version.id for version in ledger.lineages(fact_ids)]
                if sayings := ledger.sayings_behind(fact_ids):
                    self._forget_sayings(tx, user.id, ledger, sayings)
                    self._forget_sentences(tx, user.id, restating)
                    self._utterances.never_quote(tx, user.id, queued)
                return removed

    def prepare_request(self, job: Job) -> Apply:
        """Find what a turn asks to forget of its speaker's earlier words. Return what does so."""
        words = job.words
        requests = [] if ids.item_row(job.subject or "") else forget_requests(words.text)
        last = None
        if takes_back_last_turn(words.text) and (row_id := ids.turn_row(job.subject or "")):
            last = self._db.value(_TURN_BEFORE, row_id)
        if not (requests or last):
            return lambda tx: None
        with self._db.snapshot() as tx:
            if (user := users.find_id(tx, job.user_id)) is None:
                return lambda tx: None
        sentences = [
            sentence
            for request in requests
            for sentence in self._covered(user, words.speaker, request)
            if sentence.turn.said_at <= words.occurred_at
        ]
        with self._db.snapshot() as tx, self._rows.ledger(tx, user.id) as ledger:
            found = _requested(ledger, requests, sentences, words, user.key.owner.user)
            said = {(saying.speaker, ledger.wordings[saying.wording]) for saying in found}
            if last:
                source_id = ids.turn_id(last)
                found = [
                    *{*found, *(s for s in ledger.sayings.values() if s.source_id == source_id)}
                ]
                for turn in self._utterances.read(tx, user.id, [last], withheld=True):
                    sentences += turn.sentences
        has_all = any(request.kind == "everything" for request in requests)
        restating = () if has_all else self._quoting.restating(user, said)
        sentences += [each for each in restating if each.turn.said_at <= words.occurred_at]

        def apply(tx: Tx) -> None:
            with self._rows.ledger(tx, user.id) as ledger:
                if sayings := [ledger.sayings[s.id] for s in found if s.id in ledger.sayings]:
                    self._forget_sayings(tx, user.id, ledger, sayings, request=job)
            self._forget_sentences(tx, user.id, sentences)
            if has_all:
                # Those that failed, or whose turns were taken back, could still teach it later.
                waiting = (j for j in self._jobs.extractions(tx, user.id) if j.id < job.id)
                self._jobs.cancel(tx, [j for j in waiting if j.words.speaker == words.speaker])

        return apply

    def _covered(
        self, user: users.UserRow, speaker: str | None, request: ForgetRequest
    ) -> Iterator[Sentence]:
        if request.kind == "everything":
            turns = self._utterances.read_all(self._db, user.id)
            return (each for turn in turns if turn.speaker == speaker for each in turn.sentences)
        near = self._quoting.near(user, speaker, request.wording)
        return (each for each in near if request.covers(Wording.of(each.text)))

    def _forget_sentences(self, tx: Tx, user_id: int, sentences: Sequence[Sentence]) -> None:
        self._utterances.delete(tx, sentences)
        self._stones.add_in_threads(tx, user_id, "quote", map(_said, sentences))

    def _forget_sayings(
        self,
        tx: Tx,
        user_id: int,
        ledger: Ledger,
        sayings: Sequence[Saying],
        request: Job | None = None,
    ) -> None:
        """Delete sayings with their sentences, and leave tombstones against a replay or an edit.

        A replay of the session that holds the `request` forgets them again. So there, the same
        words with no date or key count as said anew.
        """

        def origins(saying: Saying) -> Sequence[str]:
            is_replayed_too = request and request.session_id == saying.details.session_id
            return saying.details.origins[1:] if is_replayed_too else saying.details.origins

        texts = {saying: ledger.wordings[saying.wording].text for saying in sayings}
        stones = [
            Tombstone(mark, clock.to_micros(saying.said_at), saying.source_id)
            for saying, text in texts.items()
            for mark in (of_words(text), *origins(saying))
        ]
        self._stones.add(tx, user_id, stones, request.id - 1 if request else None)
        stated = [(saying.source_id, saying.said_at, text) for saying, text in texts.items()]
        sources = self._utterances.delete_sources(tx, user_id, [(s[0], s[2]) for s in stated])
        quoted = [_said(each) for _, sentences in sources for each in sentences]
        if self._rewords:
            # It may word the fact differently next time, so it must not read these sentences again.
            stated += [_said(each) for text, found in sources for each in _likeliest(text, found)]
        self._stones.add_in_threads(tx, user_id, "fact", stated)
        self._stones.add_in_threads(tx, user_id, "quote", quoted)
        self._rows.delete(tx, user_id, sayings)

    def delete_derived(self, tx: Tx, user_id: int, source_ids: Sequence[str]) -> list[str]:
        """Delete the sayings of these turns or items. Return the facts that had no others."""
        sql = "SELECT id FROM sayings WHERE user_id = ? AND source_id IN (...)"
        rows = tx.query_in(sql, user_id, values=source_ids)
        return self._delete_sayings(tx, user_id, {row_id for (row_id,) in rows})

    def delete_session(
        self, tx: Tx, user_id: int, session_id: str, source: str | None
    ) -> list[str]:
        """Like `delete_derived` for a session's turns that are gone, and what its agent saved."""

        def is_its(turn_id: str | None, its_source: str | None) -> bool:
            return source in (None, its_source) if turn_id else its_source == AGENT_SOURCE

        jobs = (j for j in self._jobs.extractions(tx, user_id) if j.session_id == session_id)
        self._jobs.cancel(tx, [job for job in jobs if is_its(job.subject, job.words.source)])
        with self._rows.ledger(tx, user_id) as ledger:
            sayings = (s for s in ledger.sayings.values() if s.details.session_id == session_id)
            doomed = {s.id for s in sayings if is_its(s.source_id, s.details.source)}
        return self._delete_sayings(tx, user_id, doomed)

    def delete_speaker(self, tx: Tx, user_id: int, speaker: str) -> list[str]:
        """Like `delete_derived` for all that a speaker said to this user's memory."""
        jobs = self._jobs.extractions(tx, user_id)
        self._jobs.cancel(tx, [job for job in jobs if job.words.speaker == speaker])
        rows = tx.query(
            "SELECT id FROM sayings WHERE speaker = ? AND user_id = ?", speaker, user_id
        )
        return self._delete_sayings(tx, user_id, {row_id for (row_id,) in rows})

    def _delete_sayings(self, tx: Tx, user_id: int, doomed: set[int]) -> list[str]:
        """Delete sayings by id. A fact that has others keeps its id, its tags and its votes."""
        if not doomed:
            return []
        gone, survivors = [], {}
        with self._rows.ledger(tx, user_id) as ledger:
            sayings = [ledger.sayings[row_id] for row_id in sorted(doomed)]
            standing = (saying for saying in sayings if not saying.withheld)
            for version in {ledger.timeline.by_number[s.number]: None for s in standing}:
                survivor = next((s for s in version.sayings if s.id not in doomed), None)
                if survivor is None:
                    gone.append(version.id)
                else:
                    survivors[survivor.id] = replace(
                        survivor.details, number=version.number, **version.marks
                    )
        self._rows.update(tx, user_id, survivors)
        self._rows.delete(tx, user_id, sayings)
        return gone


def _said(sentence: Sentence) -> tuple[str, datetime, str]:
    return sentence.turn.id, sentence.turn.said_at, sentence.text


def _likeliest(fact: str, sentences: Sequence[Sentence]) -> list[Sentence]:
    """Return the sentences that share the most words with a fact: all, if none shares any."""
    shared = {each: len(each.searched_keywords.intersection(keywords(fact))) for each in sentences}
    most = max(shared.values(), default=0)
    return [each for each, count in shared.items() if count == most]


def _requested(
    ledger: Ledger,
    requests: Sequence[ForgetRequest],
    sentences: Sequence[Sentence],
    words: ExtractionInput,
    owner_id: str,
) -> list[Saying]:
    """Return the sayings that requests cover, given the sentences that they cover."""

    def is_earlier(saying: Saying) -> bool:
        return saying.speaker == words.speaker and saying.said_at <= words.occurred_at

    earlier = list(filter(is_earlier, ledger.sayings.values()))
    wordings = {ledger.wordings[saying.wording] for saying in earlier}
    names = own_names(words.speaker or owner_id, wordings)
    # An agent is asked for facts about the user, so with no name to go by, its subject is the user.
    agents = {s.wording for s in earlier if s.details.source == AGENT_SOURCE and not names}
    covered = {
        wording.id
        for wording in wordings
        if any(r.covers(wording, None if wording.id in agents else names) for r in requests)
    }
    # However an extractor worded it, the one fact of a turn with one sentence is that sentence.
    whole = {each.turn.id for each in sentences if each.span == (0, len(each.turn.content))}
    counts = Counter(saying.source_id for saying in earlier)
    found = [
        saying
        for saying in earlier
        if saying.wording in covered
        or (saying.source_id in whole and counts[saying.source_id] == 1)
    ]
    for version in {ledger.timeline.by_number[s.number] for s in found if not s.withheld}:
        # What a current fact replaced would hold again. What replaced an old one is another matter.
        for each in version.lineage() if version.until is None else [version]:
            found += each.sayings
    return list(filter(is_earlier, ledger.with_repeats(found)))
