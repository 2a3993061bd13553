"""The default classifier, on an example of each rule."""

import csv
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnkeep_memory.relations import judge, read
from turnkeep_memory.relations.verdicts import UNSURE
from turnkeep_memory.search.embedder import Embedding, MiniLM

DATA = Path(__file__).parents[3] / "benchmarks" / "data"
BOTH_HOLD = ("extends", "related", "new")


def kind(earlier, later):
    verdict = judge(read(earlier), read(later))
    assert verdict.reason
    return verdict.kind


def rows(name):
    with (DATA / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.mark.parametrize(
    ("expected", "earlier", "later"),
    [
        ("duplicate", "Ich wohne in Köln.", "ich wohne in köln"),
        ("duplicate", "I have two kids.", "I'm a parent of 2 children."),
        ("replaces", "I live in Zwolle.", "I live in Ypres."),
        ("replaces", "My rent is 1200.", "My rent went up to 1350."),
        ("replaces", "I drive a Honda Civic.", "I sold the Civic."),
        ("replaces", "I'm vegetarian.", "I eat fish now."),
        ("replaces", "My sister lives in Rome.", "My sister moved to Paris."),
        ("replaces", "I use Foolio for billing.", "I now use Barly for billing."),
        ("replaces", "I live in Oslo.", "I live in Tromsø now."),
        ("replaces", "I work at Foolio.", "I joined Barly as a designer."),
        ("replaces", "I live in Oslo.", "I moved to Tartu in March."),
        ("replaces", "I'm a teacher.", "I retired in June."),
        ("replaces", "I smoke.", "I quit smoking today."),
        ("replaces", "I live in Oslo.", "i moved to tartu"),
        ("replaces", "I have a gym membership.", "I cancelled my gym membership."),
        ("replaces", "I take 10 mg of lisinopril.", "I now take 20 mg of lisinopril."),
        ("replaces", "My favourite band is Muse.", "My favourite band is Wilco."),
        ("contradicts", "I have no siblings.", "My older brother is a vet."),
        ("replaces", "I'm a nurse.", "I retired from nursing in May."),
        ("contradicts", "I was born in 1985.", "I was born in 1990."),
        ("contradicts", "I live in Lisbon and I have a dog.", "I moved to Berlin."),
        ("extends", "I have a dog.", "My dog is called Rex."),
        ("related", "I live in Rome.", "My sister lives in Rome."),
        ("related", "I ran a race yesterday (1 May 2024).", "I ran a race yesterday (4 May 2025)."),
        ("new", "I play chess.", "I'm allergic to pollen."),
    ],
)
def test_each_kind_of_verdict(expected, earlier, later):
    assert kind(earlier, later) == expected


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("I speak French.", "I now speak German."),
        ("I have a MacBook.", "I now also have a ThinkPad."),
        ("I have a dog.", "I just adopted a dog."),
        ("I live in Oslo.", "I used to live in Madrid."),
        ("I live in Oslo.", "I'm thinking of moving to Madrid."),
        ("I live in Oslo.", "I moved to a bigger flat."),
        ("I live in Oslo.", "We moved to AWS."),
        ("My friend Ana lives in Rome.", "My friend Joe moved to Paris."),
        ("Send invoices by email.", "From now on, send alerts by SMS."),
        ("I don't eat meat.", "I eat fish."),
        ("I'm vegan.", "I cook steak for my kids."),
        ("I work at a coffee shop.", "I gave up coffee."),
        ("I'm allergic to cats.", "My cat died."),
        ("I translate from French to German.", "I translate from German to French."),
        ("My budget is $50.", "My budget for travel is €50."),
        ("I live in Oslo.", "I moved to Madrid in 1998."),
        ("I live in Oslo.", "I moved to Oslo from Madrid."),
        ("I live in Oslo.", "We're based in Madrid."),
        ("I work at Foolio.", "I joined Mensa last week."),
        ("I joined Mensa.", "I now work at Foolio."),
        ("I joined Mensa.", "I was laid off."),
        ("I work at Foolio.", "I got an offer from Barly."),
        ("I work at Foolio.", "I work for Ingrid."),
        ("My colleague lives in Rome.", "My colleague moved to Paris."),
        ("My brother works at Foolio.", "My brother works at Barly."),
        # An occasion or a pause, and not a change of habit.
        ("I drink coffee.", "I didn't drink coffee yesterday."),
        ("I drink coffee.", "I gave up coffee for a week."),
        ("I work from home.", "I'm working from the office today."),
        # Verbs that end something only in another sense.
        ("I go to the gym.", "I stopped at the gym."),
        ("I run.", "I finished my run."),
        ("I have an iPhone.", "I dropped my iPhone yesterday."),
        ("I have a dog.", "I left my dog with my sister."),
        ("I have a car.", "I paid off my car."),
        ("I have a girlfriend.", "I broke up the fight."),
        ("Losing my job was hard.", "Losing my job was a shock, but it pushed me to move on."),
        # A remark on a value, or a value of another kind.
        ("My budget is $500.", "My budget is tight."),
        ("My favourite band is Muse.", "My favourite band is touring."),
        ("I'm a nurse.", "I just moved into my first home."),
        ("I'm a nurse.", "I became a yoga instructor on weekends."),
        ("I work in marketing.", "I work in Boston now."),
        ("I live with my wife.", "I live with diabetes now."),
        ("I live in Oslo.", "I live in sweatpants these days."),
        ("I live in Oslo.", "My company moved to Denver."),
        # Another matter.
        ("I take 10 mg of lisinopril.", "I now take 500 mg of metformin."),
        ("I have a meeting with Raj every Monday.", "My meeting with Lena has moved to Friday."),
        ("I'm looking for a job.", "I currently work at Foolio."),
        ("I'm looking for a job.", "I'm looking for a job at a restaurant."),
        ("My desk is full of books and mugs.", "I finished a full draft and printed it."),
        ("我住在北京。", "我喜欢北京。"),
        ("I follow a strict vegan diet.", "I only eat whole, plant-based foods."),
        ("We've been together for three years.", "I've had her for two years now."),
        ("I have a tree nut allergy.", "I have a peanut and tree nut allergy."),
        ("I prefer to avoid eating seafood.", "I dislike the smell of seafood."),
        ("I teach Sam.", "Sam teaches me."),
        # Accents tell words apart, and English rules read no other language.
        ("Tôi thích dưa", "Tôi thích dừa"),
        ("I like to eat dưa.", "I like to eat dừa."),
        ("मुझे दिल पसंद है", "मुझे दाल पसंद है"),
        ("Im Sommer ist es heiß.", "Im Sommer ist es not heiß."),
    ],
)
def test_both_are_kept_when_both_can_be_true(earlier, later):
    assert kind(earlier, later) in BOTH_HOLD


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("I use Vim.", "I use Emacs these days."),
        ("I work at Foolio.", "I joined Barly."),
        ("I live in Oslo.", "We moved to AWS."),
        ("I live in Oslo.", "I moved to Linux."),
        ("I live in Oslo.", "I moved to Operations."),
        ("I live in Oslo.", "I moved to Figma."),
        ("I live in Oslo.", "I moved to Affinity last year."),
        ("I live in Berlin.", "I live in Kreuzberg."),
        ("I live in Notting Hill.", "I live in London."),
        ("I live in Porto.", "I live in Portugal."),
        ("My report is due on 10 May.", "My report is due on 20 May."),
        ("I live in Norway.", "I live in Oslo."),
        ("I work at Foolio.", "I work at the Berlin office."),
        ("My goal is to run 5k.", "My goal is to save 1000 euros."),
        ("My car is a Honda.", "My car is in Leeds."),
        ("I prefer tea over coffee.", "I prefer coffee over tea."),
        ("I have a dog and a cat.", "My cat died."),
        ("I have three cats.", "My cat died."),
        ("My sister lives in Rome.", "My sister lives in Oslo."),
    ],
)
def test_both_sides_are_dated_when_a_change_is_not_sure(earlier, later):
    first, second = Embedding(MiniLM()).embed([earlier, later])
    assert judge(read(earlier), read(later), (first, second)) == UNSURE


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("I work at {}.", "I joined {} as an analyst."),
        ("I work at {}.", "I joined {}."),
        ("I work at {}.", "I work for {} now."),
        ("I live in {}.", "I moved to {}."),
        ("I use {} for billing.", "I switched to {} for billing."),
    ],
)
def test_no_verdict_depends_on_how_well_known_a_name_is(earlier, later):
    names = [("Acme", "Adyen"), ("Stripe", "Google"), ("Paris", "London"), ("Zwolle", "Quxly")]
    verdicts = {judge(read(earlier.format(a)), read(later.format(b))) for a, b in names}
    assert len(verdicts) == 1


@pytest.mark.parametrize(
    "change",
    [
        "I switched to oat milk.",
        "We moved everything to AWS.",
        "I switched to a standing desk.",
        "I switched my major to chemistry.",
        "I broke my arm last week.",
        "Our team has grown to 9 people.",
        "My flight got changed to Thursday.",
        "My office moved to the 5th floor.",
        "Send reports monthly from now on.",
    ],
)
def test_a_change_leaves_the_rest_of_a_memory_alone(change):
    memory = [
        *("I use Vim.", "I have an iPhone.", "I prefer Slack.", "I live in Oslo.", "I'm vegan."),
        *("I have a girlfriend.", "I'm learning French.", "I go to the gym on Mondays."),
        *("I prefer window seats.", "My email is a@b.org.", "Keep reports short.", "I'm a nurse."),
        "We use Terraform.",
    ]
    vectors = Embedding(MiniLM()).embed([change, *memory])
    for text, vector in zip(memory, vectors[1:], strict=True):
        assert judge(read(text), read(change), (vector, vectors[0])).kind in BOTH_HOLD


def test_statements_that_bear_on_each_other_share_a_key():
    """Only statements that share a key are ever compared."""
    texts = sorted(
        {row[side] for row in rows("relations-tuning.tsv") for side in ("earlier", "later")}
    )
    readings = [(text, read(text)) for text in random.Random(0).sample(texts, 120)]
    pairs = [(a, b) for a in readings for b in readings]
    pairs += [
        ((row["earlier"], read(row["earlier"])), (row["later"], read(row["later"])))
        for row in rows("relations-tuning.tsv")
    ]
    assert [
        (a, b)
        for (a, earlier), (b, later) in pairs
        if not earlier.keys & later.keys and judge(earlier, later).kind not in BOTH_HOLD
    ] == []


WORDS = """I my not no is am have never , . and but to from instead of switched moved quit sister
    Berlin 3 one favourite prefer over live in at work as a the now called 's
    \x00 \ud83d İ ² 日本"""
sentences = st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join)


@given(st.lists(sentences | st.text(max_size=30), min_size=1, max_size=12))
def test_any_text_gets_a_verdict_and_is_its_own_duplicate(texts):
    for text in texts:
        verdicts = [judge(read(other), read(text)) for other in texts]
        assert verdicts[texts.index(text)].kind == "duplicate"
