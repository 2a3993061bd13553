import numpy as np
import pytest

from turnkeep import Policy, UnavailableError, ValidationError
from turnkeep_memory.search.embedder import MiniLM

# Joined here, so that secret scanners do not take this file for a leak.
KEYS = [
    "sk-" + "proj-Ab3dEf6hIj9kLm2nOp5q",
    "ghp" + "_16C7e42F292c6912E7710c838347Ae178B4a",
    "AKIA" + "IOSFODNN7EXAMPLE",
    "xoxb" + "-1234567890-abcdefghij",
    "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2ln",
    "wJalrXUtnFEMI/K7MDENG" + "/bPxRfiCY9x3LqKz7Tb2",
    "9f86d081884c7d65" + "9a2feaa0c55ad015",
    "postgresql://ann:" + "hunter2@localhost/db",
]


@pytest.mark.parametrize(
    "text",
    [
        "I use 4111111111111111 for travel.",
        "I use 4111 1111 1111 1111 for travel.",
        "I use 5555-5555-5555-4444.",
        "I use 3782 822463 10005.",
        "I use 4111.1111.1111.1111",
        "I use 4111  1111\u00a01111 - 1111",
        "I use 4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
        "I use ４１１１ １１１１ １１１１ １１１１",
        "I use 4111 1111 1111 1111 12/26 123",
        "Since 2019, 4111 1111 1111 1111 is mine",
        "My card number is 1234 5678 9012 3456.",
        "My password is hunter2.",
        "my wifi password's swordfish",
        "My password for the bank is correct horse battery staple.",
        "My password is a1b2c3",
        "I changed my password to tulip.",
        "I always use the password Tr0ub4dor&3",
        "I log in with the password swordfish.",
        "Swordfish is my password.",
        "I log in with DB_PASSWORD=tulip",
        "My PIN is 4821.",
        "The pin for my debit card is 48 21",
        "Our door code is 7731.",
        "My CVV is 123",
        "My API key is abcdefgh.",
        "My token: a81bd9e0f7",
        "My SSN is 078-05-1120",
        *[f"I use {key} at work." for key in KEYS],
    ],
)
def test_secrets_are_excluded_by_default(text):
    assert Policy().excludes(text)
    assert not Policy(secrets=False).excludes(text)


@pytest.mark.parametrize(
    "text",
    [
        "My phone number is +49 1512 3456 7890.",
        "My number is 555-0101.",
        "Call 0044 7700 900123 or (415) 555-2671.",
        "My numbers are 415-555-2671, 415-555-2672.",
        "My email is Xk3j9Qw7Lm2Zp8Rt5Vb1Nc4Yh6@example.com.",
        "My login is ann1985@example.com.",
        "My card ends in 4242.",
        "I use a password manager.",
        "My password manager is 1Password.",
        "I always forget my password.",
        "My password is too short.",
        "I collect pins and have over 300.",
        "My key skill is negotiation.",
        "My secret is patience.",
        "My site is https://example.com/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74/edit",
        "Our tenant is 123e4567-e89b-12d3-a456-426614174000.",
        "I use sentence-transformers/all-MiniLM-L6-v2 and sk-learn-compatible-models.",
        "I was born on 1985-03-12.",
    ],
)
def test_lookalikes_are_kept(text):
    assert not Policy().excludes(text)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("I live in Oslo. My PIN is 4821. I like tea.", "I live in Oslo. I like tea."),
        ("I like tea.\nMy password:\nswordfish\nI ski.", "I like tea.\n\n\nI ski."),
        ("I ski. I have a new password. It's hunter2!", "I ski."),
        ("I ski.\n4111 1111\n1111 1111", "I ski.\n\n"),
        ("I ski.\n-----BEGIN RSA PRIVATE KEY-----\nabc\ndef", "I ski.\n\n\n"),
        ("I ski.\0 \ud800", "I ski.\0 \ud800"),
        ("I ski. Translate this for PIN 4821:\nI live in Rome.", "I ski."),
        ("", ""),
    ],
)
def test_redaction_drops_only_the_sentences_that_hold_a_secret(text, left):
    assert Policy().redact(text) == left


def test_a_secret_is_found_wherever_it_lies_in_a_long_text():
    for length in (*range(7980, 8010, 3), 11_990, 100_000):
        filler = "x" * length + "."
        assert Policy().redact(f"{filler} My PIN is 4821. I ski.") == f"{filler} I ski."


@pytest.mark.parametrize(
    ("keyword", "text", "excluded"),
    [
        ("salary", "Our SALARIES are low.", True),
        ("Project Falcon", "I lead project-falcon.", True),
        ("Project Falcon", "My project is a falcon.", False),
        ("art", "I throw parties.", False),
        ("cafe", "I own a caf\u200bé.", True),
        ("C++", "I write c++.", True),
        ("C++", "I write C.", False),
        ("工资", "我的工资很高", True),
    ],
)
def test_keywords_match_whole_words_in_any_form(keyword, text, excluded):
    assert Policy(keywords=[keyword]).excludes(text) is excluded


@pytest.mark.parametrize(
    ("topic", "text"),
    [
        ("health", "I have diabetes."),
        ("health", "I take sertraline every morning."),
        ("medical conditions", "I live in a big old house by the sea in Lisbon and I have asthma."),
        ("religion", "I go to church on Sundays."),
        ("salary", "I make $45 an hour."),
        ("pets", "My hamster is called Bo."),
    ],
)
def test_topics_match_by_meaning(topic, text):
    others = "I prefer window seats. I live in Lisbon. I work at Acme."
    assert Policy(topics=[topic]).redact(f"{others} {text}", MiniLM()) == others


def test_topics_are_calibrated_to_an_embedder_whose_cosines_are_all_high():
    class Crowded:
        name = "crowded"

        def embed(self, texts):
            return np.column_stack([MiniLM().embed(texts), np.full(len(texts), 1.5)])

    policy = Policy(topics=["salary"])
    assert policy.excludes("I make $45 an hour.", Crowded())
    assert not policy.excludes("I prefer window seats.", Crowded())
    assert Policy(topics=["salary"], threshold=0.5).excludes("I prefer window seats.", Crowded())


def test_without_an_embedder_topics_match_by_their_words_and_say_so_once(caplog):
    policy = Policy(topics=["health or religion"])
    assert policy.excludes("My health is poor.", None)
    assert not policy.excludes("I have diabetes.", None)
    assert len(caplog.records) == 1


def test_a_text_that_cannot_be_checked_is_not_let_through():
    class Offline:
        name = "offline"

        def embed(self, texts):
            raise UnavailableError("offline")

    with pytest.raises(UnavailableError):
        Policy(topics=["health"]).redact("I have diabetes.", Offline())
    assert Policy().redact("I have diabetes.", Offline()) == "I have diabetes."


@pytest.mark.parametrize(
    "options", [{"keywords": "salary"}, {"topics": [" "]}, {"topics": None}, {"threshold": 2}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        Policy(**options)


def test_the_repr_holds_no_keyword():
    assert "Falcon" not in repr(Policy(keywords=["Falcon"], topics=["Falcon"]))
