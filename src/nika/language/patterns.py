"""The regular expressions in a string type's `pattern`: a small dialect, which RE2 runs in linear time."""

import re
from functools import lru_cache
from typing import Any

from nika.errors import NikaError

MAX_PATTERN_LENGTH = 512

# The dialect's \d, \w and \s cover all of Unicode, and RE2's only ASCII. Each value is the body of a character class.
_UNICODE_CLASSES = {
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\w": r"\p{L}\p{M}\p{Nd}\p{Pc}",
    r"\W": r"\p{Nl}\p{No}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}\p{S}\p{Z}\p{C}",
    r"\s": r"\t-\r\x85\p{Z}",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x84\x86-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}"
    r"\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{10ffff}",
}
_ESCAPE = r"\\x[0-9A-Fa-f]{2}|\\."
_TOKEN = rf"(?s){_ESCAPE}|\[\^?\]?(?:\\.|[^\]\\])*+\]|\(\?(?:<[=!]|.)|(?:[*+?]|\{{\d+(?:,\d*)?\}})[?+]?|."
_UNSUPPORTED_TOKENS = {
    r"\\[1-9k]": "a backreference",
    r"\\[bB]": "a word boundary",
    r"\\[pP]": "a Unicode property class",
    r"\\(?![dDwWsSnrtfv]|x..)[A-Za-z0-9]": "an unknown escape",
    r"\(\?<?[=!]": "lookaround",
    r"\(\?[P<]": "a named group",
    r"\(\?[^:]": "an inline flag",
    r"[*+?{].*[?+]": "a lazy or possessive quantifier",
    r"\[:": "a POSIX class",
}


def _build_pattern_error(pattern: str, reason: str) -> NikaError:
    return NikaError("NIKA-TYPE-006", f"the pattern `{pattern[:80]}` {reason}.")


def _translate_token(pattern: str, token: str, *, is_in_class: bool = False) -> str:
    for token_pattern, feature in _UNSUPPORTED_TOKENS.items():
        if re.fullmatch(token_pattern, token):
            raise _build_pattern_error(pattern, f"uses {feature} (`{token}`), which a type's pattern may not")
    if token in _UNICODE_CLASSES:
        return _UNICODE_CLASSES[token] if is_in_class else f"[{_UNICODE_CLASSES[token]}]"
    if token[0] == "[":
        return "[" + re.sub(
            rf"(?s){_ESCAPE}|\[:", lambda match: _translate_token(pattern, match[0], is_in_class=True), token[1:]
        )
    return token


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    """Compile `pattern` to an RE2 regular expression.

    Raises:
        NikaError: NIKA-TYPE-006, if `pattern` is invalid, too long, or uses a feature outside the dialect.
    """
    import re2

    if len(pattern) > MAX_PATTERN_LENGTH:
        raise _build_pattern_error(pattern, f"is longer than {MAX_PATTERN_LENGTH} characters")
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 64 << 20  # a counted repetition of a Unicode class compiles to a large program
    translated = "".join(_translate_token(pattern, token) for token in re.findall(_TOKEN, pattern))
    try:
        return re2.compile(translated, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(": ")[0]
        raise _build_pattern_error(pattern, f"is not valid: {reason}") from None
