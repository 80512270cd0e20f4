"""Describes responses as values, for the `response` and `redirects` arguments. No credential is included."""

import re
from itertools import islice
from typing import Any

from pyreqwest.http import Url

from nika.http.client import Response
from nika.tools.fetch.exchange import FetchResult
from nika.tools.fetch.link_headers import parse_links

_REDACTED = "[redacted]"
_CREDENTIAL_HEADERS = frozenset(
    ("set-cookie", "set-cookie2", "authorization", "proxy-authorization", "www-authenticate", "cookie", "cookie2")
)
_MAX_HEADERS = 64
_MAX_HEADER_BYTES = 16 << 10
_MAX_LINKS = 64
_CHALLENGE_VALUES = {"x-amzn-waf-action": ("challenge", "captcha"), "cf-mitigated": ("challenge",)}
_USERINFO = re.compile(r"(?i)^(\s*(?:(?:https?|wss?|ftp|file):[/\\]*|[/\\]{2,}|[a-z][a-z0-9+.-]*://))[^/\\?#]*@")


def build_observation(results: list[FetchResult], body: Any, args: dict[str, Any]) -> dict[str, Any]:
    """Return the output of a call with `response` or `redirects`. `results` ends with the final response."""
    final, options = results[-1], args.get("response", {})
    observation = {"status_code": final.response.status, "url": final.redacted_url, "body": body}
    observation |= _describe_options(final, options)
    if "redirects" in args:
        observation["hops"] = [_describe_hop(result) | _describe_options(result, options) for result in results]
    return observation


def describe_failed_hops(results: list[FetchResult], *, is_denied: bool) -> list[dict[str, Any]]:
    """Return the hops for an error's details. With `is_denied`, the last `location` is reduced to its host."""
    hops = [_describe_hop(result) for result in results]
    if is_denied and hops[-1]["location"]:
        hops[-1]["location"] = results[-1].url.join(hops[-1]["location"]).host_str or _REDACTED
    return hops


def find_challenge(response: Response) -> dict[str, str] | None:
    """Return `{header, value}` if a header of `response` announces a bot challenge instead of the page."""
    for header, values in _CHALLENGE_VALUES.items():
        for member in response.headers.get(header, "").lower().split(","):
            if member.strip() in values:
                return {"header": header, "value": member.strip()}
    return None


def _describe_hop(result: FetchResult) -> dict[str, Any]:
    headers = result.response.headers
    return {
        "url": str(result.url),
        "status_code": result.response.status,
        "location": _remove_userinfo(headers["location"], result.url) if "location" in headers else None,
        "content_type": headers.get("content-type"),
        "elapsed_ms": result.elapsed_ms,
    }


def _remove_userinfo(location: str, base_url: Url) -> str:
    try:
        target = base_url.join(location)
    except ValueError:
        return _USERINFO.sub(r"\1", location)
    return str(target.with_username("").with_password(None)) if target.username or target.password else location


def _describe_options(result: FetchResult, options: dict[str, Any]) -> dict[str, Any]:
    members = _describe_headers(result) if options.get("headers") else {}
    return members | ({"tls": result.tls} if options.get("tls") else {})


def _describe_headers(result: FetchResult) -> dict[str, Any]:
    fields, omitted_count = result.response.list_header_fields()
    headers: list[dict[str, str]] = []
    remaining_bytes = _MAX_HEADER_BYTES
    for name, received_value in fields:
        value = _REDACTED if name in _CREDENTIAL_HEADERS else received_value
        if len(headers) < _MAX_HEADERS and len(name) + len(value) <= remaining_bytes:
            headers.append({"name": name, "value": value})
            remaining_bytes -= len(name) + len(value)
        else:
            omitted_count += 1
    base_url = Url(result.redacted_url)
    links = (link for header in headers if header["name"] == "link" for link in parse_links(header["value"], base_url))
    members: dict[str, Any] = {"headers": headers, "links": list(islice(links, _MAX_LINKS))}
    return members | ({"headers_left_out": omitted_count} if omitted_count else {})
