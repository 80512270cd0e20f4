"""The declaration of `nika:url`, and the parsing of its arguments by the WHATWG URL Standard."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nika.catalog.tools.declaration import UNKNOWN_VALUE, Args, ArgumentError, Tool, declare_object, declare_parameter

if TYPE_CHECKING:
    from pyreqwest.http import Url

_URL_CODE = "NIKA-BUILTIN-URL-001"
_NAMES_CODE = "NIKA-BUILTIN-URL-002"
_MAX_URL_BYTES = 8192
_MAX_NAME_BYTES = 253
_FORBIDDEN_IN_DOMAIN = r"[\x00-\x20#%/:<>?@\[\\\]^|\x7f]"


def parse_url(text: str) -> Url:
    """Parse an absolute URL of any scheme. Raises ValueError, whose message does not quote `text`."""
    from pyreqwest.http import Url

    if len(text.encode()) > _MAX_URL_BYTES:
        raise ValueError(f"it is longer than {_MAX_URL_BYTES:,} bytes")
    return Url(text)


def encode_domain_name(name: str) -> str | None:
    """Return the ASCII form of the domain name `name`, or None if it is not one."""
    if re.search(_FORBIDDEN_IN_DOMAIN, name):
        return None
    try:
        domain = parse_url(f"https://{name}").domain  # None for an IP address
    except ValueError:
        return None
    return domain if domain and len(domain) <= _MAX_NAME_BYTES and all(domain.split(".")) else None


def _validate_url(args: Args) -> Iterable[ArgumentError]:
    try:
        if args["url"] is not UNKNOWN_VALUE:
            parse_url(args["url"])
    except ValueError as error:
        yield ArgumentError(_URL_CODE, f"`url` is not an absolute URL: {error}", "url")
    names = args.get("compare_to")
    for index, name in enumerate(names if isinstance(names, list) else ()):
        if name is not UNKNOWN_VALUE and encode_domain_name(name) is None:
            message = f"`compare_to[{index}]` must be a domain name such as `example.com`, with no scheme, port or path"
            yield ArgumentError(_NAMES_CODE, message, "compare_to", (index,))


URL_TOOL = Tool(
    name="nika:url",
    description="Parse a URL, and report its registrable domain and whether it imitates another. Nothing is requested.",
    parameters=declare_object(
        "url",
        url=declare_parameter("string", "An absolute URL of any scheme.", examples=["https://example.com/"]),
        compare_to=declare_parameter(
            "array",
            "Domain names, or single labels, to measure the distance to.",
            items={"type": "string"},
            minItems=1,
            maxItems=64,
        ),
    ),
    returns="{scheme, special_scheme, host, ascii_host, unicode_host, public_suffix, registrable_domain, ip_literal, "
    "port, path_depth, has_userinfo, mixed_scripts, confusable_skeleton, shortener, closest, versions}",
    implementation="nika.tools.urls.tool:describe_url",
    needs_permit=False,
    find_argument_errors=_validate_url,
    codes_by_argument={"url": _URL_CODE, "compare_to": _NAMES_CODE},
    checks_literals_only=True,
)
