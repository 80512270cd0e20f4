"""Extracts content from a document in a worker process. It imports only what the mode needs."""

from collections.abc import Callable
from typing import Any

import msgspec

from nika.errors import NikaError
from nika.tools.fetch.document import Document

MEMORY_LIMIT_BYTES = 4 << 30


def _extract_content(document: Document, mode: str, selector: str) -> Any:
    if mode in ("feed", "sitemap"):
        from nika.tools.fetch import feeds

        return feeds.parse_feed(document) if mode == "feed" else feeds.parse_sitemap(document)
    from nika.tools.fetch.metadata import extract_metadata
    from nika.tools.fetch.page import Page

    if mode == "digest":
        return _summarize_page(document)
    page = Page(document)
    extractors: dict[str, Callable[[], Any]] = {
        "markdown": page.extract_markdown,
        "article": page.extract_article,
        "text": page.extract_text,
        "links": page.extract_links,
        "selector": lambda: page.select_html(selector),
        "metadata": lambda: extract_metadata(page),
    }
    return extractors[mode]()


def _summarize_page(document: Document) -> dict[str, Any]:
    """Return the summary of a crawled page, with all of its links."""
    from nika.tools.fetch.metadata import extract_metadata
    from nika.tools.fetch.page import Page

    page = Page(document if document.is_html else msgspec.structs.replace(document, body=b""))
    page_metadata = extract_metadata(page)
    return {
        "title": page_metadata.get("title", ""),
        "description": page_metadata.get("description", ""),
        "headings": page.extract_headings()[:16],
        "links": page.extract_links(),
        "images": page.extract_images()[:24],
        "colors": page.extract_colors()[:20],
        "text": (page.extract_text() if document.is_html else _get_plain_text(document))[:4000],
    }


def _get_plain_text(document: Document) -> str:
    return document.decode_text("replace") if document.media_type.startswith("text/") else ""


def handle_request(request: bytes) -> bytes:
    """Return `[output, null]` or `[null, error message]` as JSON, for a document, a mode and a selector."""
    document, mode, selector = msgspec.msgpack.decode(request, type=tuple[Document, str, str])
    try:
        return msgspec.json.encode((_extract_content(document, mode, selector), None))
    except NikaError as error:
        error_message = error.message
    except Exception as error:  # a parser may raise anything for a malformed document
        error_message = document.build_mode_error(
            f"could not be read as {mode} ({type(error).__name__}: {error})"
        ).message
    return msgspec.json.encode((None, error_message))
