"""Loads the images and PDFs of `infer.vision`."""

import re
from binascii import b2a_base64
from typing import Any

from nika.catalog.token_allowances import MAX_PDF_PAGES
from nika.errors import NikaError
from nika.tools.context import ToolContext
from nika.tools.files.content import read_bytes

MAX_IMAGE_BYTES = 20 << 20
_MAGIC_NUMBERS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF....WEBP",
}


def detect_image_type(data: bytes) -> str | None:
    """Return the media type of `data` if it starts as a PNG, JPEG, GIF or WebP file does."""
    return next(
        (name for name, magic_number in _MAGIC_NUMBERS.items() if re.match(magic_number, data, re.DOTALL)), None
    )


async def load_images(args: dict[str, Any], context: ToolContext) -> list[dict[str, Any]]:
    """Return `{url}` or `{media_type, base64}` for each entry of `images`. Raises NIKA-VISION-001."""
    return [await _load_image(entry, context) for entry in args["images"]]


async def _load_image(entry: Any, context: ToolContext) -> dict[str, Any]:
    if isinstance(entry, dict) and isinstance(entry.get("url"), str):
        if entry["url"].partition("?")[0].lower().endswith(".pdf"):  # its pages could not be counted or checked
            raise NikaError("NIKA-VISION-001", "a PDF in `vision` cannot be a URL. Save it, and use `source: file`.")
        return {"url": entry["url"]}
    if not isinstance(entry, dict) or not isinstance(path := entry.get("path"), str):
        raise NikaError("NIKA-VAR-006", "each entry of `vision` needs a `path` or a `url` string.")
    try:
        data = await read_bytes(path, context)
    except NikaError as error:
        if error.code == "NIKA-SEC-004":
            raise
        raise NikaError("NIKA-VISION-001", f"{error.message}.") from None
    if len(data) > MAX_IMAGE_BYTES:
        raise NikaError("NIKA-VISION-001", f"{path} is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down, or split it.")
    encoded = b2a_base64(data, newline=False).decode()
    if path.lower().endswith(".pdf") and not detect_image_type(data):
        return {"media_type": "application/pdf", "base64": encoded, **await _inspect_pdf(data, path)}
    # Providers reject a wrong media type, and file extensions are often wrong, so the content decides.
    media_type = detect_image_type(data) or "image/" + path.rpartition(".")[2].lower().replace("jpg", "jpeg")
    if media_type not in _MAGIC_NUMBERS:
        raise NikaError("NIKA-VISION-001", f"{path} is not a PNG, JPEG, GIF or WebP image, or a PDF named `*.pdf`.")
    return {"media_type": media_type, "base64": encoded}


async def _inspect_pdf(data: bytes, path: str) -> dict[str, Any]:
    """Return the page count, which budgets need, and the text, in which filters and the secret check search."""
    from nika.tools.readers.client import read_pages
    from nika.tools.readers.messages import PagesRequest

    try:
        pages = await read_pages(PagesRequest(data, path, max_pages=MAX_PDF_PAGES))
    except NikaError as error:
        if error.code == "NIKA-USAGE-005":
            raise
        raise NikaError("NIKA-VISION-001", f"{error.message}.") from None
    return {"page_count": len(pages), "text": "\n".join(page.text for page in pages)}
