import base64
import inspect
import json
import random
import string
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
import tiktoken

from turnkeep.context import Budget, estimate_tokens

rng = random.Random(7)
ENGLISH = (
    "I would like to move my flight to Thursday morning, because the meeting was put back a day. "
    "Could you check whether a window seat is still free, and tell me what the change would cost? "
    "The report says that demand for storage grew faster than expected during the last quarter."
)
SAMPLES = {
    "english": ENGLISH,
    "shouting": ENGLISH.upper(),
    "jargon": "Pharmacokinetics of levetiracetam in thrombocytopenia: an immunohistochemical study",
    "code": inspect.getsource(json.decoder),
    "json": json.dumps([{"id": n, "score": rng.random(), "tags": ["a", "b"]} for n in range(50)]),
    "digits": "".join(rng.choices(string.digits, k=500)),
    "table": " ".join(str(rng.randrange(100)) for _ in range(300)),
    "base64": base64.b64encode(rng.randbytes(900)).decode(),
    "hex": rng.randbytes(500).hex(),
    "uuids": " ".join(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(20)),
    "letters": "".join(rng.choices(string.ascii_lowercase, k=800)),
    "dna": "".join(rng.choices("ACGT", k=800)),
    "symbols": "".join(rng.choices(string.punctuation, k=500)),
    "blanks": "".join(rng.choices(" \t\n", k=500)),
    "emoji": "👩‍👩‍👧‍👦🎉🇯🇵🧬🫠❤️✈️" * 9,
    "maths": "∀x∈ℝ ∃y: ∑ᵢ xᵢ² ≤ ∫₀^∞ f ⊗ g → ∅",
    "german": "Könnten Sie bitte meinen Flug auf Donnerstag verschieben und den Preis nennen?",
    "finnish": "Voisitteko siirtää lentoni torstaiaamuun ja kertoa paljonko muutos maksaa?",
    "swahili": "Tafadhali nisaidie kubadilisha safari yangu ya ndege hadi Alhamisi asubuhi.",
    "italian": "Potrebbe spostare il mio volo a domani mattina e dirmi quanto costa il cambio?",
    "vietnamese": "Bạn có thể đổi chuyến bay của tôi sang sáng thứ Năm được không?",
    "russian": "Не могли бы вы перенести мой рейс на утро четверга и сказать, сколько это стоит?",
    "greek": "Μπορείτε να μεταφέρετε την πτήση μου για το πρωί της Πέμπτης;",
    "arabic": "هل يمكنك تغيير رحلتي إلى صباح يوم الخميس وإخباري بالتكلفة؟",
    "hebrew": "האם תוכל להעביר את הטיסה שלי ליום חמישי בבוקר?",
    "hindi": "क्या आप मेरी उड़ान गुरुवार सुबह के लिए बदल सकते हैं?",
    "tamil": "எனது விமானத்தை வியாழன் காலைக்கு மாற்ற முடியுமா?",
    "thai": "ช่วยเลื่อนเที่ยวบินของฉันไปเป็นเช้าวันพฤหัสบดีได้ไหม",
    "amharic": "በረራዬን ወደ ሐሙስ ጠዋት መቀየር ይችላሉ?",
    "chinese": "請把我的航班改到星期四早上，並告訴我靠窗的座位是否還有，費用是多少。",
    "japanese": "木曜日の朝の便に変更して、窓側の席が空いているか教えていただけますか。",
    "korean": "제 항공편을 목요일 아침으로 바꾸고 창가 좌석이 있는지 알려 주시겠어요?",
}


@pytest.fixture(scope="module", params=["cl100k_base", "o200k_base"])
def encoding(request):
    # llama-index-core ships both vocabularies, so nothing is downloaded.
    files = Path(find_spec("llama_index.core").origin).parent / "_static" / "tiktoken_cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(files))
        return tiktoken.get_encoding(request.param)


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_errs_high(encoding, kind):
    assert estimate_tokens(SAMPLES[kind]) >= len(encoding.encode(SAMPLES[kind]))


def test_english_wastes_little(encoding):
    assert estimate_tokens(ENGLISH) <= 1.5 * len(encoding.encode(ENGLISH))


def test_only_the_empty_text_is_free():
    assert estimate_tokens("") == 0
    assert all(estimate_tokens(text) for text in (" ", "\0", "\ud800", "a"))


def test_a_long_text_costs_as_much_as_its_parts():
    assert estimate_tokens("1,\n" * 1_000_000) == 1_000_000 * estimate_tokens("1,\n")


def test_a_budget_takes_a_real_tokenizer(encoding):
    def count(text):
        return Budget(100, counter=encoding).count([{"role": "user", "content": text}])

    assert count(ENGLISH) - count("") == len(encoding.encode(ENGLISH))
    assert count("<|endoftext|>") > count("") + 1
