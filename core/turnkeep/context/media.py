"""What an attachment costs: an image by its pixels, a PDF by its pages.

The model is not known here, so each figure is that of the provider that charges most.
"""

import base64
from io import BytesIO

import imagesize

# Claude charges a token for each 28 by 28 pixels, a little more than GPT does. Gemini charges
# about 1,100 whatever the size. GPT shrinks images least: a 12-megapixel photo costs 14,364.
_PATCH_PIXELS = 28
_IMAGE_FRAME_TOKENS = 80
_LEAST_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 1_120, 16_384
# The most that Claude charges, and more than GPT does for 2560 by 1440 pixels.
SHRUNK_IMAGE_TOKENS = 4_800
# Claude reads each page both as text and as a picture.
_PAGE_TOKENS = 3_000
_UNSEEN_FILE_TOKENS = 5 * _PAGE_TOKENS
_LEAST_FILE_TOKENS = 1_600

_REMEMBERED_COSTS = 10_000
# Each request counts the whole history again. Keys are hashes, so that no file stays behind.
_costs: dict[tuple[str, int, int], int] = {}


def media_tokens(
    media_type: str = "image", size: int = 0, *, data: bytes | str | None = None
) -> int:
    """Return a high estimate of an attachment's cost.

    `data` is its bytes, their base64 or a URL. Only a `data:` URL is read: nothing is fetched.
    If it cannot be measured, the cost is a guess from `media_type` and from `size`, in bytes.
    """
    if not data:
        return _guess(media_type, size)
    key = media_type, hash(data), len(data)
    if (tokens := _costs.get(key)) is None:
        if isinstance(data, str):
            media_type, data = _decode(media_type, data)
        if not data:
            return _guess(media_type, size)
        if len(_costs) >= _REMEMBERED_COSTS:
            _costs.clear()
        tokens = _costs[key] = _measure(data) or _guess(media_type, len(data))
    return tokens


def _decode(media_type: str, text: str) -> tuple[str, bytes]:
    """Return the media type and the bytes, which are empty for a link or for broken base64."""
    if text.startswith("data:"):
        header, _, text = text.partition(",")
        media_type = header.removeprefix("data:").partition(";")[0] or media_type
    elif ":" in text[:16]:
        return media_type, b""
    try:
        return media_type, base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return media_type, b""


def _measure(data: bytes) -> int:
    """Return the cost of a PDF or an image, or 0 for anything else."""
    if b"%PDF-" in data[:1024]:
        import pypdf  # Slow to import, and few chats hold a PDF.

        try:
            return len(pypdf.PdfReader(BytesIO(data)).pages) * _PAGE_TOKENS
        except Exception:  # A damaged file can raise nearly anything. The provider will judge it.
            return 0
    width, height = imagesize.get(BytesIO(data))
    if min(width, height) <= 0:
        return 0
    patches = int(-width // _PATCH_PIXELS * (-height // _PATCH_PIXELS))
    return min(max(patches + _IMAGE_FRAME_TOKENS, _LEAST_IMAGE_TOKENS), _MOST_IMAGE_TOKENS)


def _guess(media_type: str, size: int) -> int:
    if media_type.startswith("image"):
        return SHRUNK_IMAGE_TOKENS
    if not size or media_type.endswith("pdf"):
        return _UNSEEN_FILE_TOKENS
    if media_type.startswith("text"):
        return size // 2 + 1
    bytes_per_token = 100 if media_type.startswith(("audio", "video")) else 20
    return max(_LEAST_FILE_TOKENS, size // bytes_per_token)
