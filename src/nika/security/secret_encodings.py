"""The encodings in which a secret is recognized. Their names are part of the tokens that traces store."""

import re
from binascii import b2a_base64
from collections.abc import Iterator

MIN_DISTINCTIVE_LENGTH = 8  # shorter text occurs by chance
_MIN_ENCODED_VALUE_LENGTH = 4  # the encodings of a shorter value are searched only if they are distinctive
_MIN_LINE_LENGTH = 32  # of a line of a multi-line secret that is recognized on its own
_HASH_ENCODINGS = frozenset(
    (
        *("", "hex", "json", "json-ascii", "json-slash", "json-twice"),
        *("url", "url-lower", "url-path", "url-path-lower", "url-form", "url-form-lower"),
        *("base64", "base64-0", "base64-1", "base64-2", "base64-url", "base64-0-url", "base64-1-url", "base64-2-url"),
    )
)
_HTML_QUOTES = {  # escapers agree on everything but the quotes
    "html": ('"', "'"),
    "html-python": ("&quot;", "&#x27;"),
    "html-named": ("&quot;", "&#39;"),
    "html-numeric": ("&#34;", "&#39;"),
    "xml": ("&quot;", "&apos;"),
}


def build_token_texts(label: str, value: str) -> dict[str, str]:
    """Return each text that reveals the secret `value`, by its token: `label`, or `label:encoding`."""
    min_length = MIN_DISTINCTIVE_LENGTH
    if len(value) >= _MIN_ENCODED_VALUE_LENGTH:
        min_length = min(min_length, len(value) + 1)
    texts = {label: value}
    texts |= {f"{label}:{name}": text for name, text in _iter_encodings(value) if len(text) >= min_length}
    stripped = value.strip()
    if stripped and stripped != value:
        texts[f"{label}:bare"] = stripped
        texts |= {f"{label}:bare-{name}": text for name, text in _iter_encodings(stripped) if len(text) >= min_length}
    for index, line in enumerate(stripped.splitlines()):
        if len(line) >= _MIN_LINE_LENGTH:
            texts[f"{label}:line-{index}"] = line
    return texts


def is_hash_encoding(token: str) -> bool:
    """Whether `token` names an encoding that is tokenized in hash inputs. That set is frozen, so new ones are not."""
    encoding = token.partition(":")[2].removeprefix("bare").removeprefix("-")
    return encoding in _HASH_ENCODINGS or encoding.startswith("line-")


def _iter_encodings(value: str) -> Iterator[tuple[str, str]]:
    data = value.encode(errors="surrogateescape")
    if not (value.isascii() and value.replace("-", "").replace("_", "").isalnum()):
        yield from _iter_escaped_forms(value, data)
    yield "hex", data.hex()
    yield "hex-upper", data.hex().upper()
    base64_forms = {"base64": b2a_base64(data, newline=False).decode()}
    for offset in range(3):  # inside longer data: the characters that depend on the secret alone
        shifted = b2a_base64(bytes(offset) + data, newline=False).decode()
        base64_forms[f"base64-{offset}"] = shifted[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
    for name, text in base64_forms.items():
        yield name, text
        yield f"{name}-url", text.replace("+", "-").replace("/", "_")


def _iter_escaped_forms(value: str, data: bytes) -> Iterator[tuple[str, str]]:
    import json
    from urllib.parse import quote, quote_plus

    ascii_json = json.dumps(value)[1:-1]
    yield "json", json.dumps(value, ensure_ascii=False)[1:-1]
    yield "json-ascii", ascii_json
    yield "json-slash", ascii_json.replace("/", "\\/")
    yield "json-twice", json.dumps(ascii_json)[1:-1]
    for name, text in (("url", quote(data, safe="")), ("url-path", quote(data)), ("url-form", quote_plus(data))):
        yield name, text
        yield f"{name}-lower", re.sub("%..", lambda match: match[0].lower(), text)
    html_text = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    for name, (double_quote, single_quote) in _HTML_QUOTES.items():
        yield name, html_text.replace('"', double_quote).replace("'", single_quote)
    yield "python-bytes", repr(data)[2:-1]
