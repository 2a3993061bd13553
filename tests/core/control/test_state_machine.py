"""Random operations against a model: no prompt holds what was taken back, and nothing else is lost.

Each user turn names a food, which becomes a fact, and a city, which can only be quoted.
"""

import random
from dataclasses import dataclass

import pytest

from tests.support.control import restore, retract, say
from turnkeep.context import DictCodec, Prompter
from turnkeep.kit import MessageLog

FOODS = """peanuts shellfish sesame walnuts celery mustard kiwi mango almonds pecans lentils garlic
    bananas peaches cashews oysters penicillin latex pollen codeine aspirin cherries apricots
    hazelnuts pistachios strawberries tomatoes mushrooms coconut pineapple"""
CITIES = """Zanzibar Tromso Valparaiso Kyoto Oaxaca Gdansk Mombasa Tbilisi Cusco Hobart Dakar Riga
    Muscat Quito Ghent Perth Accra Split Tunis Hanoi Malmo Bergen Osaka Lagos Turin Izmir Nantes
    Brno Graz Cebu"""
SESSIONS, SPEAKERS = ("a", "b", "c"), (None, None, "bo", "cy")
QUESTION = {"role": "user", "content": "Who is allergic to what, and which invoice is overdue?"}
STEPS = 80


@dataclass
class Said:
    food: str
    city: str | None
    session: str
    speaker: str | None = None
    ref: str | None = None
    has_fact: bool = True
    has_quote: bool = True
    retracted: bool = False

    @property
    def text(self):
        return f"I'm allergic to {self.food}. The {self.city} invoice is overdue."


class Log(MessageLog):
    source = "test"

    def encode(self, message):
        return *message, None

    def decode(self, turn):
        return turn.role, turn.content

    def is_answer(self, message):
        return message[0] == "assistant"


def exchanges(branch):
    return [turn for said in branch for turn in (("user", said.text), ("assistant", "Noted."))]


class Machine:
    def __init__(self, place, seed):
        self.place, self.rng = place, random.Random(seed)
        self.keep = place.connect(batch=seed % 2 == 1)
        self.foods, self.cities = FOODS.split(), CITIES.split()
        self.said, self.temporary, self.paused = [], set(), False
        self.prompter, self.chat = Prompter(DictCodec(), recall_tokens=2000), []
        self.has_prompted = set()
        self.branch, self.branches = [], []

    @property
    def ann(self):
        return self.keep.user("ann")

    def thread(self, session):
        return self.ann.thread(session, source="test")

    def stands(self, said):
        return not said.retracted and said.session not in self.temporary

    def learns(self, session):
        return not self.paused and session not in self.temporary

    def known(self):
        return [said for said in self.said if said.has_fact and self.stands(said)]

    def pick(self, options):
        return self.rng.sample(options, min(1, len(options)))

    def speak(self):
        if not self.foods:
            return
        session, speaker = self.rng.choice(SESSIONS), self.rng.choice(SPEAKERS)
        said = Said(self.foods.pop(), self.cities.pop(), session, speaker)
        said.has_fact = said.has_quote = self.learns(session)
        said.retracted = self.rng.random() < 0.15
        thread = self.thread(session)
        thread.begin()
        said.ref = say(thread, said.text, speaker=speaker)
        retract(thread, *[said.ref] * said.retracted)
        thread.end()
        self.said.append(said)

    def go_to(self, branch):
        """Replace the listed chat, which takes back what leaves it and restores what comes back."""
        Log(self.ann, "log").replace(exchanges(branch))
        for said in (*self.branch, *branch):
            said.retracted = said not in branch
        self.branches.append(self.branch)
        self.branch = branch

    def reword(self):
        """Go on from any point after the first exchange, with new words."""
        if self.foods:
            said = Said(self.foods.pop(), self.cities.pop(), "log")
            said.has_fact = said.has_quote = self.learns("log")
            self.said.append(said)
            length = len(self.branch)
            self.go_to([*self.branch[: self.rng.choice([length, max(1, length - 1)])], said])

    def go_back(self):
        """Return to an earlier branch, unless it differs in the middle, which reads as a trim."""
        for branch in self.pick([b for b in self.branches if b]):
            shared = [said for said in branch if said in self.branch]
            if shared == branch[: len(shared)] == self.branch[: len(shared)]:
                self.go_to(branch)

    def pop(self):
        """Delete an exchange after the first by its position: a redaction, or a rollback."""
        for said in self.pick(self.branch[1:]):
            log, position = Log(self.ann, "log"), 2 * self.branch.index(said)
            log.pop(position + 1), log.pop(position)
            said.retracted, self.branch = True, [each for each in self.branch if each is not said]
            self.branches = [branch for branch in self.branches if said not in branch]

    def save(self):
        if self.foods:
            said = Said(self.foods.pop(), None, self.rng.choice(SESSIONS), has_quote=False)
            fact = self.ann.memory._save(f"I'm allergic to {said.food}.", session_id=said.session)
            said.has_fact = self.learns(said.session)
            assert bool(fact) == said.has_fact
            self.said.append(said)

    def mark(self):
        for said in self.pick([said for said in self.said if said.ref]):
            said.retracted = not said.retracted
            (retract if said.retracted else restore)(self.thread(said.session), said.ref)

    def switch(self):
        self.temporary ^= {session := self.rng.choice(SESSIONS)}
        self.ann.history.update(session, remember=session not in self.temporary)

    def pause(self):
        self.paused = not self.paused and self.rng.random() < 0.5
        self.ann.memory.pause() if self.paused else self.ann.memory.resume()

    def forget(self):
        assert self.keep.wait(60)
        for said in self.pick(self.known()):
            if self.rng.random() < 0.5:
                (fact,) = (fact for fact in self.ann.memory.list() if said.food in fact.text)
                self.ann.memory.forget(fact.id)
            else:
                request = f"Please forget that I'm allergic to {said.food}."
                say(self.thread("requests"), request, speaker=said.speaker)
                assert self.keep.wait(60)
            said.has_fact = False

    def delete(self):
        session, with_facts = self.rng.choice(SESSIONS), self.rng.random() < 0.5
        self.ann.history.delete(session, delete_derived_facts=with_facts)
        for said in (said for said in self.said if said.session == session):
            said.has_fact &= self.stands(said) and not with_facts
            said.has_quote, said.ref = False, None
        self.temporary.discard(session)

    def erase(self):
        speaker = self.rng.choice(["bo", "cy"])
        self.keep.user(speaker).erase()
        for said in (said for said in self.said if said.speaker == speaker):
            said.has_fact = said.has_quote = False

    def restart(self):
        self.keep.close()
        self.keep = self.place.connect(batch=self.keep.batch)

    def check(self):
        assert self.keep.wait(60)
        facts = {(fact.speaker, fact.text) for fact in self.ann.memory.list()}
        assert facts == {(said.speaker, f"I'm allergic to {said.food}.") for said in self.known()}

        self.chat.append(QUESTION)
        prompt = self.prompter.build(self.chat, user=self.ann, session_id="main", run=object())
        self.chat.append({"role": "assistant", "content": "Noted.", "turnkeep": prompt.receipt})
        text = str(prompt.messages)
        expected = {said.food for said in self.known()}
        expected |= {said.city for said in self.said if said.has_quote and self.stands(said)}
        assert {word for word in (FOODS + " " + CITIES).split() if word in text} == expected
        self.has_prompted |= expected

    def run(self):
        weights = {self.speak: 9, self.mark: 6, self.switch: 3, self.check: 8, self.forget: 2}
        weights |= {self.reword: 6, self.go_back: 3, self.pop: 2}
        weights |= dict.fromkeys([self.save, self.pause, self.delete, self.erase, self.restart], 1)
        for step in self.rng.choices(list(weights), list(weights.values()), k=STEPS):
            step()
        self.check()


@pytest.mark.parametrize("seed", range(3))
def test_prompts_hold_exactly_what_stands(place, seed):
    machine = Machine(place, seed)
    machine.run()
    assert machine.has_prompted - {s.food for s in machine.known()} - {*CITIES.split()}
