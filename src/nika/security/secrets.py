"""Keeps secret values out of everything that is displayed or stored.

Masking is irreversible, and is for text that leaves the engine. Tokenizing is for the trace: a token names a secret
and its encoding, so a resume can restore the value and never passes on the mask.

Invariants:
- Text that only resembles a token is escaped when it is tokenized, so no data can name a secret.
- Tokens are stored in traces and enter call hashes, so labels and encoding names must not change.
- Hash inputs are tokenized with a frozen subset of the encodings, so that recognizing a new one changes no hash.
"""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from nika.errors import RefusedError, UsageError
from nika.language.model import Secret
from nika.language.values import contains_bytes, map_text, to_json, to_sorted_json
from nika.security.secret_encodings import MIN_DISTINCTIVE_LENGTH, build_token_texts
from nika.security.secret_matcher import LINE_END_CODES, NUMBER_SUFFIX, HashInputMatcher, SecretMatcher

MASK = "••••••"
_TOKEN_PREFIX = MASK + "["
_TOKEN_PREFIX_BYTES = _TOKEN_PREFIX.encode()
_TOKEN_PATTERN = re.escape(_TOKEN_PREFIX) + r"([^\]]*)\]"
_INTEGER_PATTERN = "-?[1-9][0-9]{1,307}"
_ESCAPE_TOKEN = ""  # stands for the text of _TOKEN_PREFIX itself
_MAX_QUOTED_LENGTH = 200
_LINE_ENDS_BY_CODE = {code: line_end for line_end, code in LINE_END_CODES.items()}


def get_secret_label(secret: Secret) -> str:
    """Return the key of `secret` without the characters that delimit a token. Two secrets can share the result."""
    return re.sub(r"[\]: ]", "_", secret.key)


def read_secret(name: str, secret: Secret, root: str) -> str:
    """Read the value of the secret that is declared as `name`. A file's path starts at `root`.

    Raises:
        UsageError: NIKA-USAGE-007, if the value is missing, empty or in a vault.
    """
    if secret.source == "vault":
        raise UsageError("NIKA-USAGE-007", f"secret `{name}` is in a vault. Use `source: env` or `source: file`.")
    if secret.source == "env":
        if value := os.environ.get(secret.key):
            return value
        raise UsageError("NIKA-USAGE-007", f"secret `{name}` needs the variable {secret.key}, which is not set.")
    try:
        with open(os.path.join(root, os.path.expanduser(secret.key)), encoding="utf-8-sig") as file:
            if value := file.read(1 << 20).rstrip("\n"):
                return value
        cause = "it is empty"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeError:
        cause = "it is not UTF-8 text"
    raise UsageError("NIKA-USAGE-007", f"secret `{name}` cannot be read from {secret.key}: {cause}.")


def mask_tokens(tokenized: Any) -> Any:
    """Return a value from a trace with each token replaced by the mask. It needs no secret."""
    return _replace_tokens(tokenized, _format_mask)


def _format_mask(token: str) -> str:
    return _TOKEN_PREFIX if token == _ESCAPE_TOKEN else MASK


def _format_token(token: str) -> str:
    return f"{_TOKEN_PREFIX}{token}]"


def _replace_tokens(tokenized: Any, get_replacement: Callable[[str], str]) -> Any:
    encoded = to_json(tokenized)
    if _TOKEN_PREFIX_BYTES not in encoded and not contains_bytes(encoded):
        return tokenized

    def replace_in_text(text: str) -> Any:
        result = re.sub(_TOKEN_PATTERN, lambda match: get_replacement(match[1]), text)
        was_number = text.endswith(f"{NUMBER_SUFFIX}]") and result.removeprefix("-").isdecimal()
        return int(result) if was_number else result

    return map_text(tokenized, replace_in_text)


class Secrets:
    """The secrets of one run, in every known encoding. It is false while it holds none."""

    def __init__(self) -> None:
        self._texts_by_token = {_ESCAPE_TOKEN: _TOKEN_PREFIX}
        self._matcher = SecretMatcher(_ESCAPE_TOKEN, _TOKEN_PREFIX)
        self._hash_matcher = HashInputMatcher(_ESCAPE_TOKEN, _TOKEN_PREFIX)
        self._values: list[str] = []
        self.numbers: set[int] = set()  # the secrets that a JSON parser may turn into a number, except short ones
        self._declared_values: dict[tuple[str, str], str] = {}  # by source and key
        self._operator_credentials: set[str] = set()
        self._subsets: dict[frozenset[str], Secrets] = {}  # by the values that each excludes

    def __bool__(self) -> bool:
        return bool(self._values)

    def declare_secret(self, secret: Secret, value: str) -> None:
        """Register a workflow's `secret` with its resolved `value`. A source and key are registered once."""
        if (secret.source, secret.key) not in self._declared_values:
            self._declared_values[secret.source, secret.key] = value
            self.add_value(get_secret_label(secret), value)

    def add_credential(self, value: str, label: str = "") -> None:
        """Register one of the operator's own credentials, unless `value` is a short placeholder such as `none`."""
        if len(value) < MIN_DISTINCTIVE_LENGTH:
            return
        self._operator_credentials.add(value)
        if value not in self._matcher.tokens_by_text:
            self.add_value(label or str(len(self._texts_by_token)), value)

    def add_value(self, label: str, value: str) -> None:
        """Register `value`. The first value with a `label` keeps it, and later ones get `label#2`, `label#3`, …"""
        unique_label, number = label, 1
        while unique_label in self._texts_by_token:
            number += 1
            unique_label = f"{label}#{number}"
        self._values.append(value)
        if len(value) >= MIN_DISTINCTIVE_LENGTH and re.fullmatch(_INTEGER_PATTERN, value.strip()):
            self.numbers.add(int(value))
        texts_by_token = build_token_texts(unique_label, value)
        self._texts_by_token |= texts_by_token
        self._matcher.add_texts(texts_by_token)
        self._hash_matcher.add_texts(texts_by_token)
        self._subsets.clear()

    def get_value(self, secret: Secret) -> str:
        """Return the value with which `secret` was declared."""
        return self._declared_values[secret.source, secret.key]

    def mask_secrets(self, value: Any) -> Any:
        """Return `value` with each secret replaced by the mask."""
        return self._matcher.replace_matches(value, _format_mask) if self else value

    def find_settled_length(self, text: str) -> int:
        """Return how much of the incomplete `text` can be masked now. More text could make the rest a secret."""
        return self._matcher.find_settled_length(text) if self else len(text)

    def mask_binary(self, data: bytes) -> bytes:
        """Return `data` with each secret overwritten by as many asterisks. Short ones, which occur by chance, stay."""
        for text in self._matcher.tokens_by_text:
            if len(text) >= MIN_DISTINCTIVE_LENGTH:
                encoded = text.encode(errors="surrogateescape")
                data = data.replace(encoded, b"*" * len(encoded))
        return data

    def exclude_secrets(self, allowed: Iterable[Secret]) -> Secrets:
        """Return a set, for masking only, without the values of `allowed`. The operator's credentials stay in it."""
        allowed_values = map(self.get_value, allowed)
        excluded = frozenset(value for value in allowed_values if value.strip() not in self._operator_credentials)
        if not excluded:
            return self
        if excluded not in self._subsets:
            subset = self._subsets[excluded] = Secrets()
            for index, value in enumerate(dict.fromkeys([*self._values, *self._operator_credentials])):
                if value not in excluded:
                    subset.add_value(str(index), value)
        return self._subsets[excluded]

    def mask_truncated_secrets(self, message: str) -> str:
        """Return the error `message` with the mask in place of each secret that it quotes in truncated form."""
        for value in self._values:
            if len(value) > MIN_DISTINCTIVE_LENGTH and value[:MIN_DISTINCTIVE_LENGTH] in message:
                for length in range(min(len(value) - 1, _MAX_QUOTED_LENGTH), MIN_DISTINCTIVE_LENGTH - 1, -1):
                    message = message.replace(value[:length] + "...", MASK).replace(value[:length] + "…", MASK)
        return message

    def tokenize_secrets(self, value: Any) -> Any:
        """Return `value` with each secret replaced by its token. Without a secret, it is the same object."""
        return self._matcher.replace_matches(value, _format_token)

    def tokenize_for_hash(self, value: Any) -> Any:
        """Like `tokenize_secrets`, with only the frozen encodings. The result may reveal a secret: never store it."""
        return self._hash_matcher.replace_matches(value, _format_token) if self else value

    def serialize_for_hash(self, value: Any) -> bytes:
        """Return the result of `tokenize_for_hash` as canonical JSON. A value without a secret is encoded only once."""
        encoded = to_sorted_json(value)
        if self._values and self._hash_matcher.may_match(encoded):
            return to_sorted_json(self.tokenize_for_hash(value))
        return encoded

    def may_occur_in(self, encoded: bytes) -> bool:
        """Return False if the JSON text `encoded` contains no secret and no token. True can be a false positive."""
        return bool(self._values) and self._matcher.may_match(encoded)

    def detokenize_secrets(self, value: Any) -> Any:
        """Return `value` with each token replaced by its text. Raises NIKA-TRACE-006 for an unknown token."""
        return _replace_tokens(value, self._get_text)

    def _get_text(self, token: str) -> str:
        name, *line_ends = token.removesuffix(NUMBER_SUFFIX).split(" ")
        if name not in self._texts_by_token:
            raise RefusedError(
                "NIKA-TRACE-006",
                f"the trace holds a result made with the secret {name.partition(':')[0]}, which is no longer "
                "declared or set. Declare and set it again, or start a new run.",
            )
        text = self._texts_by_token[name]
        for line_end in line_ends:
            index = int(line_end[1:])
            text = text[:index] + _LINE_ENDS_BY_CODE[line_end[0]] + text[index:]
        return text
