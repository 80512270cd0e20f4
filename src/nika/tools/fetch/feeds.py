"""The `feed` and `sitemap` modes."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from gzip import GzipFile
from io import BytesIO
from typing import Any
from urllib.parse import urljoin
from xml.etree import ElementTree

from nika.tools.fetch.document import Document
from nika.tools.fetch.limits import MAX_BODY_BYTES


def parse_feed(document: Document) -> dict[str, Any]:
    """Return the metadata and items of an RSS, Atom or JSON feed."""
    import fastfeedparser

    try:
        parsed = fastfeedparser.parse(_get_xml_bytes(document))  # bytes, since it would download a str that is a URL
    except ValueError as error:
        raise document.build_mode_error(f"is not an RSS, Atom or JSON feed ({str(error).partition(':')[0]})") from None
    channel = parsed["feed"]
    return _drop_empty_fields(
        title=channel.get("title"),
        description=channel.get("subtitle"),
        link=_resolve_link(document, channel),
        updated=_normalize_timestamp(channel.get("updated")),
    ) | {"items": [_convert_entry(document, entry) for entry in parsed["entries"]]}


def parse_sitemap(document: Document) -> list[dict[str, str]]:
    """Return `{loc, lastmod}` for each entry of a sitemap or sitemap index."""
    try:
        root = ElementTree.fromstring(_get_xml_bytes(document))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise document.build_mode_error(f"is not a sitemap ({error})") from None
    name = root.tag.rpartition("}")[2]
    namespace = root.tag.removesuffix(name)
    if name not in ("urlset", "sitemapindex"):
        raise document.build_mode_error(f"is not a sitemap: its root is <{name}>")
    fields = ("loc", "lastmod")
    entries = (
        _drop_empty_fields(**{field: entry.findtext(namespace + field, "").strip() for field in fields})
        for entry in root
    )
    return [entry for entry in entries if "loc" in entry]


def _get_xml_bytes(document: Document) -> bytes:
    if document.body.startswith(b"\x1f\x8b"):  # sitemap.xml.gz
        body = GzipFile(fileobj=BytesIO(document.body)).read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            raise document.build_mode_error(f"is larger than {MAX_BODY_BYTES >> 20} MiB after decompression")
        return body.lstrip()
    if document.charset:  # the header overrides the document's own declaration
        return re.sub(r"\A\s*<\?xml\s[^>]*>", "", document.decode_text("replace")).encode()
    return document.body.lstrip()


def _convert_entry(document: Document, entry: dict[str, Any]) -> dict[str, Any]:
    summary = entry.get("description")
    content = next((part["value"] for part in entry.get("content") or ()), None)
    media = {
        part["url"]: _drop_empty_fields(url=part["url"], type=part.get("type"), size=part.get("length"))
        for part in (*(entry.get("media_content") or ()), *(entry.get("enclosures") or ()))
        if part.get("url")
    }
    return _drop_empty_fields(
        id=entry.get("id"),
        title=entry.get("title"),
        link=_resolve_link(document, entry),
        author=entry.get("author"),
        summary=summary,
        content=content,
        published=_normalize_timestamp(entry.get("published") or entry.get("updated")),
        updated=_normalize_timestamp(entry.get("updated")),
        categories=[tag["term"] for tag in entry.get("tags") or () if tag.get("term")],
        media=list(media.values()),
    )


def _resolve_link(document: Document, part: dict[str, Any]) -> str | None:
    link: str | None = part.get("link")
    try:
        return link and urljoin(document.url, link)
    except ValueError:
        return link


def _normalize_timestamp(text: str | None) -> str | None:
    if not text:
        return None
    try:
        timestamp = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC).isoformat().replace("+00:00", "Z")
    except ValueError, OverflowError:
        return text


def _drop_empty_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
