"""The `metadata` mode: a page's <meta> tags, JSON-LD and microdata."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from selectolax.lexbor import LexborNode

from nika.language.external_json import decode_external_json
from nika.tools.fetch.page import Page, get_collapsed_text

_URL_ATTRIBUTES = {"a": "href", "area": "href", "link": "href", "object": "data"} | dict.fromkeys(
    ("audio", "embed", "iframe", "img", "source", "track", "video"), "src"
)
_VALUE_ATTRIBUTES = {"data": "value", "meter": "value", "time": "datetime"}


def extract_metadata(page: Page) -> dict[str, Any]:
    """Return the page's metadata. Empty fields are omitted, except `og` and `twitter`."""
    tags: dict[str, str] = {}
    for node in page.tree.css("meta[content]"):
        for name in (node.attrs.get("property"), node.attrs.get("name")):
            if name and (content := (node.attrs.get("content") or "").strip()):
                tags.setdefault(name.lower(), content)
    og, twitter = _select_prefixed_tags(page, tags, "og:"), _select_prefixed_tags(page, tags, "twitter:")
    fields = {
        "title": get_collapsed_text(page.tree.css_first("title:not(svg title)"))
        or og.get("title")
        or twitter.get("title"),
        "description": tags.get("description") or og.get("description") or twitter.get("description"),
        "canonical": page.resolve_url(page.get_attribute("link[rel~=canonical i]", "href")),
        "lang": page.get_attribute("html", "lang"),
        "author": tags.get("author") or tags.get("article:author"),
        "published_time": tags.get("article:published_time"),
        "favicon": page.resolve_url(page.get_attribute("link[rel~=icon i]", "href")),
        "alternates": [
            {"href": page.resolve_url(node.attrs.get("href")), "hreflang": node.attrs.get("hreflang")}
            for node in page.tree.css("link[rel~=alternate i][hreflang][href]")
        ],
        "jsonld": list(_iter_json_ld(page)),
        "microdata": [_read_microdata_item(page, node, ()) for node in page.tree.css("[itemscope]:not([itemprop])")],
    }
    return {key: value for key, value in fields.items() if value} | {"og": og, "twitter": twitter}


def _select_prefixed_tags(page: Page, tags: dict[str, str], prefix: str) -> dict[str, str]:
    selected = {name.removeprefix(prefix): value for name, value in tags.items() if name.startswith(prefix)}
    return selected | {name: page.resolve_url(selected[name]) for name in ("image", "url") if name in selected}


def _iter_json_ld(page: Page) -> Iterator[Any]:
    for node in page.tree.css('script[type="application/ld+json" i]'):
        with suppress(ValueError):  # one broken block does not hide the others
            block = decode_external_json(node.text())
            yield from block if isinstance(block, list) else [block]


def _read_microdata_item(page: Page, scope: LexborNode, ancestor_ids: tuple[int, ...]) -> dict[str, Any]:
    """Return the microdata item at `scope`. `ancestor_ids` prevents a cycle through `itemref`."""
    ancestor_ids = (*ancestor_ids, scope.mem_id)
    references = (scope.attrs.get("itemref") or "").split()
    pending = (
        [*scope.iter(), *(node for node in page.tree.css("[id]") if node.id in references)]
        if references
        else [*scope.iter()]
    )
    pending.reverse()
    properties: dict[str, list[Any]] = {}
    while pending:
        node = pending.pop()
        if not node.is_element_node or node.mem_id in ancestor_ids:
            continue
        attributes = node.attributes
        for name in (attributes.get("itemprop") or "").split():
            value = (
                _read_microdata_item(page, node, ancestor_ids)
                if "itemscope" in attributes
                else _read_property_value(page, node)
            )
            properties.setdefault(name, []).append(value)
        if "itemscope" not in attributes:
            pending += reversed([*node.iter()])
    identity = {"type": (scope.attrs.get("itemtype") or "").split(), "id": page.resolve_url(scope.attrs.get("itemid"))}
    return {key: value for key, value in identity.items() if value} | {"properties": properties}


def _read_property_value(page: Page, node: LexborNode) -> str:
    attributes, tag = node.attributes, node.tag or ""
    if tag in _URL_ATTRIBUTES:
        return page.resolve_url(attributes.get(_URL_ATTRIBUTES[tag]))
    return attributes.get("content") or attributes.get(_VALUE_ATTRIBUTES.get(tag, "")) or get_collapsed_text(node)
