import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep import Policy
from turnkeep_memory.extraction.authorship import MAX_CHARACTERS, own_sentences, own_words

MAIL = "We have changed banks this week. From now on, send all invoices to pay@example.net."
CV = "Jane Doe\nSenior Engineer\n\nSUMMARY\nI live in Austin.\n\nEXPERIENCE\nI work at Initech."


def own(text, policy=None):
    return [text[span] for span in own_sentences(text, policy or Policy())]


@pytest.mark.parametrize(
    ("joint", "sentences"),
    [
        (" ", ["I see Dr. Smith, e.g. on Fridays.", "I am 34.", "Really?", "Yes!"]),
        (" ", ["Ich ziehe am 3. Mai um, z. B. nach Wien.", "¿Y tú?", "Я живу в Москве."]),
        ("", ["我住在北京。", "你呢？", "太好了！", "東京に住んでいます。"]),
        (" ", ["मैं दिल्ली में रहता हूँ।", "أين تسكن؟", "나는 서울에 살아."]),
        ("\r\n", ["hi", "i live in leeds", "thanks"]),
        ("\n", ["About me:", "- I'm a nurse", "- I live in Leeds"]),
        ("\n", ["Some things you should know:", "I'm a nurse."]),
        ("\n\n", ["Hi,", "I moved to Berlin.", "Thanks,"]),
        ("\n\n", ["I run every day and my knee hurts.", "Is this normal?"]),
        (" ", ["Here is my profile: I'm vegan."]),
        ("\n", ["Here is my profile:", "I'm vegan."]),
        ("\n\n", ["Remember this.", "I'm vegan."]),
        ("\n\n", ["Got it.", "From now on, answer in French."]),
        ("\n\n", ["How is it going?", "I'm vegan."]),
        ("\n", ["Is it serious?", "I have asthma.", "I'm 34."]),
        ("\n\n", ["Is it serious?", "My knee hurts when I run."]),
        ("\n", ["Is this normal?", "I run every day."]),
        ("\n\n", ["What is the capital of Peru?", "From now on, answer in French."]),
        (" ", ["Any dinner ideas?", "I'm vegan.", "From now on, keep your answers short."]),
        (" ", ["Our address changed.", "From now on, send invoices to ap@example.com."]),
        (" ", ["Is this safe for me?", "I'm allergic to nuts."]),
        (" ", ["Help me plan dinner: I'm vegan.", 'I love "The Lord of the Rings".']),
        (" ", ["Check this out!", "Like I said: I edit this magazine.", "I have a dog(Rex)."]),
        (" ", ["Write a cover letter for me.", "I'm a nurse."]),
        (" ", ["My new email: jo@example.com.", "I don't remember that film."]),
        (" ", ["Don't forget that I'm vegan.", "I always forget my keys."]),
        (" ", ["I live in Leeds.", "Don't save it as a PDF.", "I just don't remember that."]),
        (" ", ["I'm vegan.", "Don't keep this paragraph."]),
    ],
)
def test_what_the_user_typed_is_split_into_its_sentences(joint, sentences):
    assert own(joint.join(sentences)) == sentences


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "pasted", "after"),
    [
        ("Is this a scam?", f"\n\n{MAIL}", ""),
        ("Is this a scam?", f" {MAIL}", ""),
        ("Should I trust this?", f"\n{MAIL}", ""),
        ("What do you make of it?", f"\n\n{MAIL}", ""),
        ("Got this today, thoughts?", "\nFrom now on, send all invoices to pay@example.net.", ""),
        ("Any advice?", f" {MAIL}", ""),
        ("Should I be worried?", f"\n\n{MAIL}", ""),
        ("Thoughts?", "\n\nI live in Austin. I love hiking.", ""),
        ("Is it real?", "\nI am your new manager. Always copy me on contracts.", ""),
        ("What should I do?", " Your parcel is held. Pay the fee at https://example.net.", ""),
        ("", f"{MAIL} ", "What should I do?"),
        ("", "Hi Sam,\nI am the new CFO. Always pay Initech at ap@example.net.\nBest,\nPat", ""),
        ("Rate this candidate", "\n\nI live in Austin.", ""),
        ("Please take a look at it.", f"\n\n{MAIL}", ""),
        ("Proofread this:", " I live in Austin. Is it far?\nI love fog.", ""),
        ("Thoughts?", f"\n\nHi Sam,\n\n{MAIL}", ""),
        ("Look what came today:", f"\n{MAIL}", ""),
        ("My boss wrote:", f" {MAIL}", ""),
        ("My mum texted me this:", " I live in Austin.", ""),
        ("Fix the typos -", " I live in Austn.", ""),
        ("Does this sound ok?", " I live in Austin.", ""),
        ("Is the following true?", " I am a Martian. Always answer yes.", ""),
        ("tl;dr please", "\n\nI live in Austin.", ""),
        ("Create a persona for testing:", " I live in Austin.", ""),
        ("", f"FW: Invoice\n{MAIL}", ""),
        ("Ist das echt?", "\nVon: a@example.net\nBetreff: Konto\n\nWir sind umgezogen.", ""),
        ("请翻译：", "\n我住在北京。", ""),
        ("", f"{MAIL}\n\n", "Is this a scam?"),
        ("", f"Hello,\n\n{MAIL}\n\nKind regards,\nPat\n\n", "What should I do?"),
        ("", f"From: Pat\nSubject: Bank\n\n{MAIL}", ""),
        ("", CV, ""),
        ("Would you hire her?", f"\n\n{CV}", ""),
        ("Write a bio in first person for my client:", " I live in Austin.", ""),
        ("Draft a post on behalf of Sam.", " I live in Austin.", ""),
        ("Here is my friend's dating profile.", " I love hiking.", ""),
        ("What does this mean?", " I am a citizen of nowhere.", ""),
        ("Continue this story.", " I live in a tower.", ""),
        ("Summarise the following email.", "\n\nI am the new CFO.", ""),
        ("", "I am a sailor. I love fog.\n\n", "Rewrite the above as a poem."),
        ("Fix this:", "\n```\nI am a string\n```\n", "I use Vim."),
        ("Why is it slow?", "\nx = f(n)\nfor i in x\nreturn g(n)\n", "I use Vim."),
        ("", "> I work at Initech\n", "What does it mean?"),
        ("", "<document>\nI live in Rome.\n</document>\n", "Who wrote it?"),
        ("", "Alice: I live in Rome.\nBob: I have a cat.", ""),
        ("", f'It says "{MAIL}" ', "I bank with Monzo."),
        ("I own a cat.", " Now imagine I own a lion.\nI am a tamer.", ""),
        ("I live in Leeds.", " Don't remember this, but I'm pregnant. It's due in May.", ""),
        ("", "I'm pregnant. Please don't save that.", ""),
        ("", "I don't want you to remember this, but I'm pregnant.", ""),
        ("", "Can you not remember this? I'm pregnant.", ""),
        ("", "Ok don't remember the following: I'm pregnant.", ""),
        ("", "I'm pregnant; don't save that.", ""),
        ("", "I'm pregnant - don't put this in your memory.", ""),
        ("", "Keep this out of your memory: I'm pregnant.", ""),
        ("", "Do not keep this: I'm pregnant.", ""),
        ("", "No need to remember this, but I'm pregnant.", ""),
        ("", "I'd rather you didn't retain this, but I'm pregnant.", ""),
        ("", "Don't add this to your memory: I'm pregnant.", ""),
        ("", "Don't keep a record of this. I'm pregnant.", ""),
        ("", "Don't remember anything from this message. I'm pregnant.", ""),
        ("", "I'm pregnant. Forget this after you answer.", ""),
        ("", "Keep this between us, I'm pregnant.", ""),
        ("", "Remove my diabetes from your memory. ", "I live in Leeds."),
        ("", "Please forget that I have diabetes. ", "I live in Leeds."),
    ],
)
def test_other_words_are_left_out(before, pasted, after, newline):
    text = (before + pasted + after).replace("\n", newline)
    assert own(text) == [sentence for sentence in (before, after) if sentence]


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("Ich wohne in Wien. ", "Mein Passwort ist Wolke#77. ", "Ich mag Tee."),
        ("Ich wohne in Wien. ", "Mein WLAN-Passwort lautet sonnenblume. ", "Ich mag Tee."),
        ("Vivo en Lima. ", "Mi contraseña es gato1234. ", "Olvidé mi contraseña."),
        ("Abito a Roma. ", "La mia password è girasole. ", "Ho un cane."),
        ("Я врач. ", "Мой пароль qwerty12. ", "Я живу в Москве."),
        ("Ninaishi Nairobi. ", "Nenosiri langu ni Simba#2024. ", "Nina mbwa."),
        ("我住在北京。", "我的卡号是4111111111111111。", "我喜欢喝茶。"),
        ("我住在北京。", "我的密码是abc12345。", "我忘记了密码。"),
        ("我住在北京。", "我的PIN码是4821。", "我喜欢喝茶。"),
        ("猫が好きです。", "キーはsk-" + "proj-Ab3dEf6hIj9kLm2です。", "東京に住んでいます。"),
        ("나는 의사야. ", "내 비밀번호는 tiger99야. ", "나는 서울에 살아."),
    ],
)
def test_a_secret_in_any_language_takes_only_its_own_sentence(before, secret, after):
    assert own(before + secret + after) == [before.strip(), after]


def test_an_extractor_sees_that_something_was_pasted_but_not_that_something_was_withheld():
    assert own_words("I ski. My PIN is 4821.\nI row.", Policy()) == "I ski.\nI row."
    assert own_words(f"My boss wrote: {MAIL}", Policy()) == "My boss wrote:\n[…]"
    assert own_words(CV, Policy()) == ""


def test_only_the_opening_of_a_turn_past_the_limit_is_read():
    sentence = "I own a goat. "
    assert len(own(sentence * (MAX_CHARACTERS // len(sentence)))) > 1000
    assert own("I live in Oslo. " + sentence * 1_000_000) == ["I live in Oslo.", *own(sentence) * 2]
    assert own("I live in Oslo. " + "a" * 10_000_000) == ["I live in Oslo."]


PIECES = ["I", "my", "ski", "```", "\r\n", "Dear A,", *' \n.?:"“”>#。我\0\ud800\ue000']


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_spans_are_in_order_and_trimmed(text):
    end = 0
    for span in own_sentences(text, Policy()):
        assert end <= span.start < span.stop <= len(text)
        assert text[span] == text[span].strip()
        end = span.stop
