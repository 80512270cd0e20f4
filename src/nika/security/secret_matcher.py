"""Finds the texts that reveal a secret inside a value, and replaces them."""

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nika.language.values import contains_bytes, map_text, to_json
from nika.security.secret_encodings import MIN_DISTINCTIVE_LENGTH, is_hash_encoding

NUMBER_SUFFIX = ":as-number"
LINE_END_CODES = {"\n": "n", "\r": "r"}
_MIN_MASKED_NUMBER = 1000
_MAX_NEEDLE_LENGTH = 16


class _SearchPatterns(NamedTuple):
    in_text: re.Pattern[str]
    in_keys: re.Pattern[str]  # without the short texts, which occur in keys by chance


def _remove_line_ends(text: str) -> str:
    return text.replace("\r", "").replace("\n", "")


class SecretMatcher:
    """Recognizes every known encoding. Use it for all that is displayed or stored.

    Args:
        escape_token: The token for `escaped_text`.
        escaped_text: A text that is replaced wherever it occurs, however short it is.
    """

    def __init__(self, escape_token: str, escaped_text: str) -> None:
        self.tokens_by_text = {escaped_text: escape_token}
        self._escaped_text = escaped_text
        self._needles = [escaped_text.encode()]  # the JSON of any value that contains a text contains one of these
        self._patterns: _SearchPatterns | None = None
        self._unwrapped_texts: list[str] = []  # sorted, and without line ends; built on first use

    def add_texts(self, texts_by_token: dict[str, str]) -> None:
        """Search for these texts from now on. A text keeps the first token that it was added with."""
        for token, text in texts_by_token.items():
            if text not in self.tokens_by_text:
                self.tokens_by_text[text] = token
                parts = self._select_needle_parts(text) if self._can_be_line_wrapped(token, text) else [text]
                self._needles += (to_json(part.encode(errors="replace").decode())[1:-1] for part in parts)
        first_needles = self._needles[:2]  # a needle that contains one of these adds nothing to the search
        self._needles = [
            needle
            for needle in dict.fromkeys(self._needles)
            if not any(other in needle for other in first_needles if other != needle)
        ]
        self._patterns, self._unwrapped_texts = None, []

    def may_match(self, encoded: bytes) -> bool:
        """Return False if the value whose JSON is `encoded` has nothing to replace. True can be a false positive."""
        return contains_bytes(encoded) or any(map(encoded.count, self._needles))  # faster than `in`, for bytes

    def replace_matches(self, value: Any, format_token: Callable[[str], str]) -> Any:
        """Return `value` with each match replaced by `format_token` of its token."""
        if not self.may_match(to_json(value)):
            return value
        patterns = self._patterns = self._patterns or self._compile_patterns()

        def replace_match(match: re.Match[str]) -> str:
            return format_token(self._get_token(match[0]))

        def replace_integer(number: int) -> Any:
            token = self.tokens_by_text.get(str(number)) if abs(number) >= _MIN_MASKED_NUMBER else None
            return format_token(token + NUMBER_SUFFIX) if token else number

        replace_in_text = partial(patterns.in_text.sub, replace_match)
        return map_text(value, replace_in_text, partial(patterns.in_keys.sub, replace_match), replace_integer)

    def find_settled_length(self, text: str) -> int:
        """Return the length of the longest prefix of `text` whose matches do not depend on what follows it."""
        texts = self._unwrapped_texts = self._unwrapped_texts or sorted(map(_remove_line_ends, self.tokens_by_text))

        def can_begin_match(start: int) -> bool:
            suffix = _remove_line_ends(text[start:])
            index = bisect_left(texts, suffix)
            return index < len(texts) and texts[index].startswith(suffix)

        max_match_length = 3 * max(map(len, self.tokens_by_text))  # CRLF may follow each character
        starts = range(max(0, len(text) - max_match_length), len(text))
        length = next(filter(can_begin_match, starts), len(text))
        patterns = self._patterns = self._patterns or self._compile_patterns()
        split_matches = (match for match in patterns.in_text.finditer(text) if match.start() < length < match.end())
        return next((match.start() for match in split_matches), length)

    def _can_be_line_wrapped(self, token: str, text: str) -> bool:
        encoding = token.partition(":")[2]
        return ("base64" in encoding or "hex" in encoding) and len(text) >= MIN_DISTINCTIVE_LENGTH

    def _select_needle_parts(self, text: str) -> list[str]:
        """Lines of 32 characters or more leave one of two adjacent parts intact."""
        length = min(_MAX_NEEDLE_LENGTH, len(text) // 2)
        return [text[-2 * length : -length], text[-length:]]

    def _get_token(self, text: str) -> str:
        """For line-wrapped text, the token also records the index of each line end."""
        if text in self.tokens_by_text:
            return self.tokens_by_text[text]
        line_ends = (f" {LINE_END_CODES[match[0]]}{match.start()}" for match in re.finditer("[\r\n]", text))
        return self.tokens_by_text[_remove_line_ends(text)] + "".join(line_ends)

    def _compile_patterns(self) -> _SearchPatterns:
        sources, key_sources = [], []
        for text in sorted(self.tokens_by_text, key=len, reverse=True):
            separator = r"(?:\r?\n)?" if self._can_be_line_wrapped(self.tokens_by_text[text], text) else ""
            sources.append(separator.join(map(re.escape, text)))
            if len(text) >= MIN_DISTINCTIVE_LENGTH or text == self._escaped_text:
                key_sources.append(sources[-1])
        return _SearchPatterns(re.compile("|".join(sources)), re.compile("|".join(key_sources)))


class HashInputMatcher(SecretMatcher):
    """Recognizes exactly what release 0.1.0 did, because its matches are part of stored call hashes.

    It misses some encodings, so its output may be hashed, but never displayed or stored. Its rules must not change.
    """

    def add_texts(self, texts_by_token: dict[str, str]) -> None:
        super().add_texts({token: text for token, text in texts_by_token.items() if is_hash_encoding(token)})

    def _can_be_line_wrapped(self, token: str, text: str) -> bool:
        return "base64" in token.partition(":")[2] and len(text) >= 16

    def _select_needle_parts(self, text: str) -> list[str]:
        length = min(16, len(text) // 3)
        return [text[:length], text[len(text) // 2 :][:length], text[-length:]]
