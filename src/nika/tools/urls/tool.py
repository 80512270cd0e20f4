"""`nika:url`: what the text of a URL says. It makes no request, and never returns a user name or password."""

import re
from functools import cache
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from idna import uts46_remap
from msgspec import Struct, structs
from publicsuffixlist import PSLFILE, PublicSuffixList
from pyreqwest.http import Url
from rapidfuzz.distance import DamerauLevenshtein

from nika.catalog.tools.urls import encode_domain_name, parse_url
from nika.tools.context import ToolContext
from nika.tools.urls.confusables import UNICODE_VERSION, compute_skeleton, is_mixed_script

SHORTENERS = (
    "bit.ly",
    "buff.ly",
    "cutt.ly",
    "is.gd",
    "ow.ly",
    "rb.gy",
    "rebrand.ly",
    "shorturl.at",
    "t.co",
    "t.ly",
    "tiny.cc",
    "tinyurl.com",
    "v.gd",
)
_HOST_TEXT = re.compile(r"[^:]*:[/\\]*(?:[^/\\?#]*@)?([^/\\?#:]*)")
_CONTROLS_AND_SPACE = "".join(map(chr, range(0x21)))


class _HostDescription(Struct, kw_only=True):
    """The members of the output that depend on the host. All but `host` are null unless it is a domain or an IP."""

    host: str | None
    ascii_host: str | None = None
    unicode_host: str | None = None
    public_suffix: str | None = None
    registrable_domain: str | None = None
    ip_literal: str | None = None
    mixed_scripts: bool | None = None
    confusable_skeleton: str | None = None
    shortener: bool | None = None
    closest: dict[str, Any] | None = None


async def describe_url(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Return the parts of `url`, and the name in `compare_to` that its domain most resembles."""
    url = parse_url(args["url"])
    return {
        "scheme": url.scheme,
        "special_scheme": url.is_special,
        **structs.asdict(_describe_host(url, args["url"], args.get("compare_to", []))),
        "port": url.port,
        "path_depth": _count_path_segments(url),
        "has_userinfo": bool(url.username or url.password),
        "versions": dict(_get_versions()),
    }


def _count_path_segments(url: Url) -> int | None:
    return None if url.cannot_be_a_base else url.path.removesuffix("/").count("/")


def _describe_host(url: Url, text: str, names: list[str]) -> _HostDescription:
    host = url.host_str
    if not host:
        return _HostDescription(host="" if url.has_authority else None)
    if url.domain is None:
        return _HostDescription(
            host=host,
            ascii_host=host,
            unicode_host=host,
            ip_literal="v6" if host.startswith("[") else "v4",
            mixed_scripts=False,
            shortener=False,
        )
    if not url.is_special:  # an opaque host
        return _HostDescription(host=host)
    suffix, domain = (None, None) if url.scheme == "file" else _split_public_suffix(host)
    unicode_host = _decode_domain(host)
    return _HostDescription(
        host=_normalize_written_host(text),
        ascii_host=host,
        unicode_host=unicode_host,
        public_suffix=suffix,
        registrable_domain=domain,
        mixed_scripts=any(map(is_mixed_script, unicode_host.split("."))),
        confusable_skeleton=domain and compute_skeleton(_decode_domain(domain)),
        shortener=domain in SHORTENERS,
        closest=_find_closest_name(domain, names) if domain and names else None,
    )


def _normalize_written_host(text: str) -> str:
    """Return the domain of the valid URL `text`, mapped by UTS 46 but neither encoded to Punycode nor decoded."""
    match = _HOST_TEXT.match(re.sub("[\t\n\r]", "", text.strip(_CONTROLS_AND_SPACE)))
    assert match
    return "".join(uts46_remap(part, std3_rules=False) for part in re.split(r"(\.)", unquote(match[1])))


def _decode_domain(ascii_domain: str) -> str:
    labels = ascii_domain.split(".")
    return ".".join(label[4:].encode().decode("punycode") if label.startswith("xn--") else label for label in labels)


def _split_public_suffix(host: str) -> tuple[str | None, str | None]:
    """Return the public suffix and the registrable domain of `host`."""
    domain = host.removesuffix(".")
    if not all(domain.split(".")):
        return None, None
    return _load_suffix_list().publicsuffix(domain), _load_suffix_list().privatesuffix(domain)


def _find_closest_name(domain: str, names: list[str]) -> dict[str, Any]:
    def measure_distance(name: str) -> int:
        ascii_name = encode_domain_name(name)
        assert ascii_name
        compared = domain if "." in ascii_name else domain.partition(".")[0]
        return DamerauLevenshtein.distance(*(compute_skeleton(_decode_domain(side)) for side in (compared, ascii_name)))

    closest_name = min(names, key=measure_distance)
    return {"name": closest_name, "distance": measure_distance(closest_name)}


@cache
def _load_suffix_list() -> PublicSuffixList:
    return PublicSuffixList()


@cache
def _get_versions() -> dict[str, str]:
    with open(PSLFILE, encoding="utf-8") as file:
        suffix_list_version = next(line.split()[-1] for line in file if line.startswith("// VERSION:"))
    shortener_digest = sha256("".join(f"{domain}\n" for domain in sorted(SHORTENERS)).encode()).hexdigest()
    return {"psl": suffix_list_version, "shorteners": f"sha256:{shortener_digest}", "unicode": UNICODE_VERSION}
