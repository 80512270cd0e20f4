"""Loads a question's labelled examples from a list, or from a table file."""

import os
from collections import Counter
from hashlib import sha256
from threading import Lock
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from msgspec import Struct

from nika.catalog.formatting import format_suggestion
from nika.catalog.tools.decisions import MAX_LABELS, UNCERTAIN, format_option
from nika.errors import NikaError
from nika.language.values import to_json
from nika.tools.decisions.questions import VERDICTS, Question, convert_to_text
from nika.tools.files.content import open_regular_file, read_limited
from nika.tools.tables.reader import read_table_blocking

if TYPE_CHECKING:
    from nika.tools.context import ToolContext

MAX_EXAMPLES = 20_000
MIN_EXAMPLES_PER_LABEL = 3  # with one held out, two are left for training
_BOOLEAN_LABEL_INDICES = {"yes": 0, "true": 0, "1": 0, "no": 1, "false": 1, "0": 1}


class Examples(Struct, frozen=True):
    """Labelled texts. Each pair occurs once, so that a held-out example has no copy in the training set."""

    source_name: str
    options: tuple[str, ...]
    texts: tuple[str, ...]
    label_indices: tuple[int, ...]  # indices into `options`
    digest: str  # of the content, whatever its file format

    def check_minimum_count(self) -> None:
        """Raise NIKA-DECISION-004 unless each option has `MIN_EXAMPLES_PER_LABEL` texts."""
        counts = Counter(self.label_indices)
        sparse_labels = [
            f"`{option}` has {counts[index]}"
            for index, option in enumerate(self.options)
            if counts[index] < MIN_EXAMPLES_PER_LABEL
        ]
        if sparse_labels:
            suffix = f", and {len(sparse_labels) - 5} more labels have too few" if len(sparse_labels) > 5 else ""
            raise _build_error(
                self.source_name,
                f"too few examples: {', '.join(sparse_labels[:5])}{suffix}. "
                f"Each label needs {MIN_EXAMPLES_PER_LABEL} different texts",
            )


class ExampleReader:
    """Caches the examples of a file or list until it changes. It blocks, and is thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._cache: dict[object, tuple[object, Examples | NikaError]] = {}

    def read(self, question: Question, context: ToolContext) -> Examples:
        """Return the examples of `question`. Raises NIKA-DECISION-003, NIKA-DECISION-004 or NIKA-SEC-004."""
        path = question.examples
        if not isinstance(path, str):
            return self._read_list(path or [], question)
        real_path = context.file_guard.require_readable(path)
        context.read_paths.add(real_path)
        key = (real_path, question.name, question.kind, question.options)
        try:
            with self._lock:
                file_stat = os.stat(real_path)
                version = (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns)
                if key not in self._cache or self._cache[key][0] != version:
                    with open_regular_file(real_path) as file:
                        self._cache[key] = version, _parse_file(path, read_limited(file), question)
                cached = self._cache[key][1]
        except OSError as error:
            raise _build_error(path, f"the examples cannot be read ({error.strerror})") from None
        if isinstance(cached, NikaError):
            raise NikaError(cached.code, cached.message, details=cached.details)
        return cached

    def _read_list(self, rows: list[Any], question: Question) -> Examples:
        key, version = (question.name, question.kind, question.options), to_json(rows)
        cached_version, examples = self._cache.get(key, (None, None))
        if cached_version != version or not isinstance(examples, Examples):
            examples = _build_examples("`examples`", rows, question)
            self._cache[key] = version, examples
        return examples


def _normalize_label(label: str) -> str:
    return normalize("NFKC", label).strip().casefold()


def _build_error(origin: str, reason: str) -> NikaError:
    message = f"{origin}: {reason}" + ("" if reason.endswith("?") else ".")
    return NikaError("NIKA-DECISION-004", message, unbilled=True)


def _parse_file(path: str, data: bytes, question: Question) -> Examples | NikaError:
    try:
        return _build_examples(path, read_table_blocking(data, path), question)
    except NikaError as error:
        if error.code.startswith("NIKA-BUILTIN"):
            advice = "To set an argument for the file, give `examples` the output of nika:read_table."
            return NikaError("NIKA-DECISION-004", f"{error.message.rstrip('.')}. {advice}", unbilled=True)
        return error


def _parse_row(origin: str, number: int, row: Any, name: str) -> tuple[str, str]:
    """Return the text and label of `row`. The label is in the column `name` if there is one, else in `label`."""
    if not isinstance(row, dict):
        raise _build_error(origin, f"example {number} is not an object with `text` and `label`")
    cells = {str(key).strip().casefold(): value for key, value in row.items()}
    label_key = name.casefold() if name and name.casefold() in cells.keys() - {"text"} else "label"
    for key in ("text", label_key):
        if key not in cells:
            expected = f"`{name}` or `label`" if name and key == "label" else f"`{key}`"
            column_names = ", ".join(f"`{str(key)[:40]}`" for key in list(row)[:8])
            raise _build_error(
                origin, f"example {number} has no {expected}, only {column_names}. Name the columns `text` and `label`"
            )
    if len(cells) < len(row):
        raise _build_error(origin, f"example {number} has two columns whose names differ only in case. Rename one")
    text, label = cells["text"], cells[label_key]
    text = "" if text is None else convert_to_text(text, "an example").strip()
    label = format_option(label).strip() if isinstance(label, str | int | float) else ""
    if bool(text) != bool(label):
        missing = f"no label for {text[:60]!r}" if text else "a label and no text"
        raise _build_error(origin, f"example {number} has {missing}. Complete it or remove it")
    return text, label


def _build_examples(origin: str, rows: list[Any], question: Question) -> Examples:
    if len(rows) > MAX_EXAMPLES:
        raise NikaError("NIKA-DECISION-003", f"{origin} has {len(rows):,} examples; the limit is {MAX_EXAMPLES:,}.")
    pairs = [_parse_row(origin, number, row, question.name) for number, row in enumerate(rows, 1)]
    options = question.options or _collect_labels(origin, [label for _, label in pairs if label])
    indices = {_normalize_label(option): index for index, option in enumerate(options)}
    if question.kind in VERDICTS:
        indices |= _BOOLEAN_LABEL_INDICES
    distinct = set()
    for number, (text, label) in enumerate(pairs, 1):
        if text and _normalize_label(label) not in indices:
            verdict_advice = f" It takes {', '.join(options)}, or yes and no" if question.kind in VERDICTS else ""
            advice = (
                verdict_advice or format_suggestion(label, options) or " Add it to the question, or remove the example"
            )
            raise _build_error(
                origin, f"example {number} has the label `{label[:60]}`, which is not an option.{advice}"
            )
        if text:
            distinct.add((indices[_normalize_label(label)], text))
    ordered = sorted(distinct)
    digest = sha256(to_json((options, ordered))).hexdigest()
    return Examples(
        origin, options, tuple(text for _, text in ordered), tuple(label_index for label_index, _ in ordered), digest
    )


def _collect_labels(origin: str, labels: list[str]) -> tuple[str, ...]:
    """Return the distinct labels in alphabetical order, each in its most common spelling."""
    spellings = {_normalize_label(label): label for label, _ in reversed(Counter(labels).most_common())}
    if UNCERTAIN in spellings:
        raise _build_error(origin, f"`{UNCERTAIN}` is reserved for low confidence, so it cannot be a label. Rename it")
    if not spellings:
        raise _build_error(origin, "there are no examples in it")
    if not 2 <= len(spellings) <= MAX_LABELS:
        raise _build_error(
            origin, f"the examples need from 2 to {MAX_LABELS} different labels, and have {len(spellings)}"
        )
    return tuple(spellings[key] for key in sorted(spellings))
