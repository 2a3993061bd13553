"""Facts on `turnkeep serve`. Lists and searches are the MemorySync API's, with options."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from turnkeep._backend import BriefRequest, Owner, Wait
from turnkeep._brief import Brief, Line
from turnkeep._types import Category, Fact, Relation
from turnkeep_backends import wire
from turnkeep_backends.http.api import waiting
from turnkeep_backends.http.vendor.memory import VendorMemory
from turnkeep_backends.packed.envelopes import unescaped
from turnkeep_backends.wire import parsing


class FactRoutes(VendorMemory):
    """The routes for single facts, which every release's server has."""

    def get(self, owner: Owner, fact_id: str) -> Fact | None:
        return _one_fact(self._api.read("memory/get", owner, fact_id=fact_id))

    def add(
        self,
        owner: Owner,
        text: str,
        category: Category | None,
        occurred_at: datetime | None,
        metadata: dict[str, Any] | None,
    ) -> Fact | None:
        about: dict[str, Any] = {"occurred_at": occurred_at, "metadata": metadata}
        return self._store_fact("memory/add", owner, text=text, category=category, **about)

    def _store_fact(self, route: str, owner: Owner, **fields: Any) -> Fact | None:
        body = self._api.call(route, owner, **fields).body
        self._api.meter.count(adds=1)
        return _one_fact(body)

    def forget(self, owner: Owner, fact_id: str) -> builtins.list[str]:
        body = self._api.call("memory/forget", owner, fact_id=fact_id).body
        with parsing("A list of facts"):
            return builtins.list(body["ids"])

    def feedback(
        self, owner: Owner, fact_id: str, helpful: bool | None, favourite: bool | None
    ) -> Fact | None:
        opinion: dict[str, Any] = {"helpful": helpful, "favourite": favourite}
        return _one_fact(self._api.call("memory/feedback", owner, fact_id=fact_id, **opinion).body)

    def versions(self, owner: Owner, fact_id: str) -> builtins.list[Fact]:
        body = self._api.read("memory/versions", owner, fact_id=fact_id)
        with parsing("A list of facts"):
            return [_fact(fact) for fact in body["facts"]]

    def relations(self, owner: Owner, fact_id: str) -> builtins.list[Relation]:
        body = self._api.read("memory/relations", owner, fact_id=fact_id)
        with parsing("A list of relations"):
            found = map(wire.read_relation, body["relations"])
            return [replace(relation, other=unescaped(relation.other)) for relation in found]


class ServerMemory(FactRoutes):
    def brief(self, owner: Owner, request: BriefRequest, wait: Wait) -> Brief:
        fields = wire.to_json(request) | {"shown": sorted(request.shown)} | waiting(wait)
        return Brief(tuple(_lines(self._api.read("memory/brief", owner, **fields))))

    def lines(self, owner: Owner, refs: Sequence[str]) -> builtins.list[Line]:
        return _lines(self._api.read("memory/lines", owner, refs=refs))

    def correct(self, owner: Owner, fact_id: str, text: str) -> Fact | None:
        return self._store_fact("memory/update", owner, fact_id=fact_id, text=text)

    def save(
        self,
        owner: Owner,
        text: str,
        session_id: str | None,
        replaces: str | None,
        speaker: str | None,
    ) -> Fact | None:
        fields = {"text": text, "session_id": session_id, "replaces": replaces, "speaker": speaker}
        return self._store_fact("memory/save", owner, **fields)

    def set_paused(self, owner: Owner, paused: bool) -> None:
        self._api.call("memory/pause", owner, paused=paused)


def _fact(data: Mapping[str, Any]) -> Fact:
    return unescaped(wire.read(Fact, data))


def _one_fact(body: Any) -> Fact | None:
    with parsing("A fact"):
        return _fact(body["fact"]) if body["fact"] else None


def _lines(body: Any) -> list[Line]:
    with parsing("A brief"):
        found = map(wire.read_line, body["lines"])
        return [replace(line, facts=tuple(map(unescaped, line.facts))) for line in found]
