"""Records follow the model of `embedder_config`."""

import pytest
from crewai.memory.types import MemoryRecord, embed_text
from crewai.rag.embeddings.factory import build_embedder

from turnkeep_crewai import TurnkeepStorage, embedder_config


class Letters:
    def __init__(self, letters):
        self.name = self.letters = letters
        self.seen = []

    def embed(self, texts):
        self.seen += texts
        return [[float(text.count(letter)) for letter in self.letters] for text in texts]


def reopen(place, model):
    keep = place.connect(embedder=model)
    embedder = build_embedder(embedder_config(keep))
    return TurnkeepStorage(keep.user("ann")), lambda text: embed_text(embedder, text)


@pytest.mark.parametrize("letters", ["ba", "cba"], ids=["same width", "wider"])
def test_records_are_embedded_again_under_another_model_and_only_once(place, letters):
    storage, embed = reopen(place, Letters("ab"))
    texts = ["aaa", "bbb"]
    storage.save([MemoryRecord(id=text, content=text, embedding=embed(text)) for text in texts])
    storage.save([MemoryRecord(id="blank", content="ccc")])

    for embedded in (["aa", "bbb", *texts], ["aa", "bbb"]):
        storage, embed = reopen(place, model := Letters(letters))
        assert [record.id for record, _ in storage.search(embed("aa"))] == texts
        assert (model.seen, storage.count()) == (embedded, 3)
