"""Estimates how many tokens a text takes, without a tokenizer.

No tokenizer produces more than one token per UTF-8 byte, and dense text (base64, hex, digits, emoji, CJK, minified
JSON) comes close to that. So every byte counts as one token, except in lowercase words, which tokenizers merge
reliably. A word costs about one token, plus surcharges for letter sequences that are rare in natural language. The
letters of other widely used scripts count as less than their two or three bytes.

`tests/models/test_token_estimate.py` checks the weights against real tokenizers. Every pass over the text runs in C.
"""

from math import ceil

_TOKENS_PER_WORD = 0.9  # the space before it included
_TOKENS_PER_FRAGMENT = 1.25  # lowercase letters after anything but a space, as in hex and base64
_TOKENS_PER_LETTER = 0.07
_TOKENS_PER_RARE_LETTER = 0.6
_TOKENS_PER_CONSONANT_CLUSTER = 0.7
_TOKENS_PER_LONG_RUN = 7.0
_LONG_RUN = b"a" * 14
_MAX_BYTES_PER_TOKEN = 3  # words outside a tokenizer's main language split into pieces of about this size

# By the leading UTF-8 bytes of a script's letters, how many tokens fewer than its bytes one letter takes.
_SAVED_TOKENS_PER_LETTER = {
    (b"\xd0", b"\xd1"): 0.8,  # Cyrillic
    (b"\xce", b"\xcf"): 0.65,  # Greek
    (b"\xd7",): 0.65,  # Hebrew
    (b"\xd8", b"\xd9"): 0.8,  # Arabic
    (b"\xe0\xa4", b"\xe0\xa5"): 1.0,  # Devanagari
    (b"\xe0\xb8", b"\xe0\xb9"): 0.9,  # Thai
    (b"\xe3\x81", b"\xe3\x82", b"\xe3\x83"): 1.5,  # hiragana and katakana
}


def _build_class_table(members: bytes) -> bytes:
    """Return a translation table that maps `members` to `a`, keeps the space, and maps every other byte to `#`."""
    table = bytearray(b"#" * 256)
    table[ord(" ")] = ord(" ")
    for byte in members:
        table[byte] = ord("a")
    return bytes(table)


_LOWERCASE = _build_class_table(b"abcdefghijklmnopqrstuvwxyz")
_CONSONANTS = _build_class_table(b"bcdfghjklmnpqrstvwxz")
_RARE_LETTERS = _build_class_table(b"jkqvxz")


def estimate_tokens(text: bytes) -> int:
    """Return an estimate, meant to err high, of the tokens in the UTF-8 `text`. It never exceeds `len(text)`."""
    classes = text.translate(_LOWERCASE)
    letter_count = classes.count(b"a")
    word_count = classes.count(b" a")
    fragment_count = classes.count(b"#a") + classes.startswith(b"a")
    unmerged_byte_count = len(text) - letter_count - word_count
    tokens = (
        unmerged_byte_count
        + word_count * _TOKENS_PER_WORD
        + fragment_count * _TOKENS_PER_FRAGMENT
        + letter_count * _TOKENS_PER_LETTER
        + text.translate(_RARE_LETTERS).count(b"a") * _TOKENS_PER_RARE_LETTER
        + text.translate(_CONSONANTS).count(b"aaa") * _TOKENS_PER_CONSONANT_CLUSTER
        + classes.count(_LONG_RUN) * _TOKENS_PER_LONG_RUN
    )
    if not text.isascii():
        for prefixes, saved_tokens in _SAVED_TOKENS_PER_LETTER.items():
            tokens -= saved_tokens * sum(map(text.count, prefixes))
    return min(len(text), ceil(max(tokens, len(text) / _MAX_BYTES_PER_TOKEN)))
