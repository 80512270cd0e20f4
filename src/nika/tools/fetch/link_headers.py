"""Parses `Link` header fields (RFC 8288)."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pyreqwest.http import Url

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_PARAMETER = rf"""\s*+;\s*+([\w!#$%&'*+.^`|~-]++)\s*+(?:=\s*+({_QUOTED}|[^;,"]*+))?"""
_LINK = re.compile(rf"\s*<([^>]*)>((?:{_PARAMETER})*+)[\s;]*")
_LIST_MEMBER = re.compile(rf"(?:<[^<>]*+>|{_QUOTED}|[^,])++")


def parse_links(field_value: str, base_url: Url) -> Iterator[dict[str, Any]]:
    """Yield each well-formed link of one `Link` field, with its references resolved against `base_url`."""
    for member in _LIST_MEMBER.findall(field_value):
        if link := _LINK.fullmatch(member):
            yield _describe_link(link[1], _parse_parameters(link[2]), base_url)


def _parse_parameters(text: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for name, value in re.findall(_PARAMETER, text):
        unquoted = re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value.strip()
        parameters.setdefault(name.lower(), unquoted)
    encoded_title = re.fullmatch(r"(?i)utf-8'[^']*'(.*)", parameters.get("title*", ""))  # RFC 8187
    if encoded_title and "title" not in parameters:
        parameters["title"] = unquote(encoded_title[1])
        del parameters["title*"]
    return parameters


def _describe_link(reference: str, parameters: dict[str, str], base_url: Url) -> dict[str, Any]:
    anchor = parameters.pop("anchor", None)
    return {
        "href": _resolve_reference(reference, base_url),
        "rel": parameters.pop("rel", "").lower().split(),
        "anchor": None if anchor is None else _resolve_reference(anchor, base_url),
        **{name: parameters.pop(name, None) for name in ("type", "hreflang", "title")},
        "params": parameters,
    }


def _resolve_reference(reference: str, base_url: Url) -> str:
    try:
        return str(base_url.join(reference))
    except ValueError:
        return reference
