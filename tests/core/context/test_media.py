import base64
from io import BytesIO

import pypdf
import pytest
from PIL import Image

from turnkeep.context import Budget, media_tokens


def image(width, height, format="PNG"):
    Image.new("L", (width, height)).save(file := BytesIO(), format)
    return file.getvalue()


def pdf(pages, padding=0):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(595, 842)
    writer.add_attachment("padding", bytes(padding))
    writer.write(file := BytesIO())
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


# The most that Claude 5.5, Gemini 3 or GPT-6 charged, in the data set JOHNISKING/image-token-cost.
@pytest.mark.parametrize(
    ("width", "height", "charged"),
    [(256, 256, 1090), (1024, 1024, 1446), (1920, 1080, 2768), (4032, 3024, 14364)],
)
def test_an_image_costs_a_little_over_what_providers_charge(width, height, charged):
    assert charged <= media_tokens(data=image(width, height, "JPEG")) < charged * 1.1


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_every_format_and_encoding_gives_the_same_cost(format):
    data = image(1400, 1400, format)
    forms = [
        data,
        encoded(data),
        encoded(data).rstrip("="),
        base64.encodebytes(data).decode(),
        base64.urlsafe_b64encode(data).decode(),
        f"data:image/{format.lower()};base64,{encoded(data)}",
    ]
    assert {media_tokens("file", data=form) for form in forms} == {50 * 50 + 80}


def test_a_pdf_costs_by_its_pages_and_is_read_once(monkeypatch):
    data = encoded(pdf(2, padding=3 * 10**6))
    assert media_tokens("application/pdf", data=data) == 6000
    monkeypatch.setattr(pypdf, "PdfReader", None)
    assert media_tokens("application/pdf", data=data.encode().decode()) == 6000


@pytest.mark.parametrize("data", [None, "photo.png", "é", "data:,", b"\x89PNG", b"%PDF-1.7 torn"])
def test_what_cannot_be_measured_gets_a_high_guess(data):
    assert media_tokens("image/png", data=data) == 4800
    assert media_tokens("application/pdf", data=data) == 15000


def test_an_unreadable_image_is_not_counted_as_its_base64():
    assert media_tokens(data="data:image/png;base64," + "A" * 10**6) == 4800


def test_a_link_is_not_opened(tmp_path):
    (path := tmp_path / "small.png").write_bytes(image(8, 8))
    assert media_tokens(data=path.as_uri()) == media_tokens(data=str(path)) == 4800


@pytest.mark.parametrize(
    "block",
    [
        lambda url, data: {"type": "image_url", "image_url": {"url": url}},
        lambda url, data: {"type": "input_image", "image_url": url},
        lambda url, data: {"type": "input_file", "filename": "a", "file_data": url},
        lambda url, data: {"type": "file", "file": {"filename": "a", "file_data": url}},
        lambda url, data: {"type": "document", "source": {"type": "base64", "data": data}},
        lambda url, data: {"type": "file", "base64": data, "mime_type": "application/pdf"},
    ],
)
def test_blocks_are_counted_by_their_data(block):
    for data, tokens in [(encoded(image(1400, 1400)), 2580), (encoded(pdf(3)), 9000)]:
        content = [block(f"data:application/octet-stream;base64,{data}", data)]
        assert Budget(1).count([{"role": "user", "content": content}]) == tokens + 4


def test_a_large_image_costs_less_where_the_provider_is_known_to_shrink_it():
    data = encoded(image(4032, 3024))
    claude = {"type": "image", "source": {"type": "base64", "data": data}}
    gpt = {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "high"}
    assert Budget(1).count([{"role": "user", "content": [claude, gpt]}]) == 2 * (4800 + 4)


def test_llamaindex_and_pydantic_ai_count_attachments_by_their_data():
    from llama_index.core.llms import ChatMessage, DocumentBlock, ImageBlock
    from pydantic_ai import BinaryContent, ModelRequest, UserPromptPart

    import turnkeep_llamaindex
    import turnkeep_pydantic_ai

    picture, document = image(1400, 1400), pdf(3)
    blocks = [ImageBlock(image=picture), DocumentBlock(data=document)]
    files = [
        BinaryContent(picture, media_type="image/png"),
        BinaryContent(document, media_type="application/pdf"),
    ]
    for adapter, message in [
        (turnkeep_llamaindex, ChatMessage(blocks=blocks)),
        (turnkeep_pydantic_ai, ModelRequest([UserPromptPart(files)])),
    ]:
        assert sum(part.tokens for part in adapter.MessageCodec().describe(message)) == 2580 + 9000
