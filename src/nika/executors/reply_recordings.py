"""Stores model replies in a directory that is fit to commit, and answers requests from it.

Invariants:
- A file is named by the hash of its request, and its content does not depend on the order of the calls.
- Replies are keyed by case, repetition and unit, so that equal requests replay the different replies that they got.
- Secrets are stored as tokens, and paths without the project's location.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.engine.budget import BUDGET_EXHAUSTED_CODE
from nika.engine.effects import EffectResult
from nika.errors import NikaError
from nika.executors.recorded_request import compute_digest, describe_request, format_description
from nika.language.values import map_text, to_json, to_plain
from nika.models.messages import Reply, Request, ScoringRequest
from nika.security.secrets import Secrets
from nika.storage.atomic import write_atomically
from nika.storage.fingerprints import compute_fingerprint, has_same_content

RECORDING_ERROR_CODE = "NIKA-EVAL-002"
_MAX_DIFF_LINES = 40
_MAX_DIFF_LINE_LENGTH = 400


class _Outcome(Struct, frozen=True, omit_defaults=True):
    """A `reply` or an `error`. `max_tokens` is the limit that truncated the reply, if one did."""

    reply: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    max_tokens: int | None = None


class _Recording(Struct, frozen=True, omit_defaults=True):
    """The content of one file. `files` has the digest of each file that the model read, such as its examples."""

    request: dict[str, Any]
    replies: dict[str, list[_Outcome]]
    files: dict[str, str] = {}


_decode_recording = msgspec.json.Decoder(_Recording).decode


class Recordings(Struct, frozen=True):
    """The recordings in `directory`, for the project at `root`. They are read if `is_replaying`, and else written."""

    directory: str
    is_replaying: bool
    root: str
    secrets: Secrets

    def get_path(self, description: dict[str, Any]) -> str:
        return f"{self.directory}/{compute_digest(description)}.json"

    def read_recording(self, path: str) -> _Recording | None:
        """Return the content of the file `path`, or None if it is missing. Raises NikaError if it is invalid."""
        try:
            with open(path, "rb", buffering=0) as file:
                return _decode_recording(file.read().decode("utf-8-sig"))
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            raise _build_error(f"{path} is not a readable recording ({error}). Remove it, and record again.") from None

    def describe_nearest(self, description: dict[str, Any]) -> str:
        """Return how `description` differs from the recorded request that shares most of its words."""
        from difflib import unified_diff

        lines = format_description(description)
        words = Counter(" ".join(lines).split())

        def measure_distance(candidate: tuple[str, list[str]]) -> int:
            candidate_words = Counter(" ".join(candidate[1]).split())
            return (words - candidate_words).total() + (candidate_words - words).total()

        nearest = min(self._iter_requests(), key=measure_distance, default=None)
        if nearest is None:
            return "The directory holds no recordings."
        diff = list(unified_diff(nearest[1], lines, n=1, lineterm=""))[3:]
        diff = [_shorten_line(line, diff) for line in diff[:_MAX_DIFF_LINES]]
        return "\n".join((f"The nearest is {nearest[0]} (- recorded, + now):", *diff))

    def _iter_requests(self) -> Iterator[tuple[str, list[str]]]:
        for name in sorted(os.listdir(self.directory)):
            with suppress(NikaError, LookupError, TypeError):  # the directory may hold other files
                if recording := self.read_recording(f"{self.directory}/{name}"):
                    yield name, format_description(recording.request)


class CaseRecorder:
    """Records or replays the model calls of one run.

    Args:
        run_key: Identifies the case and its repetition.
        case_directory: The directory of the case's own files, if it has one.
    """

    def __init__(self, recordings: Recordings, run_key: str, case_directory: str) -> None:
        self.is_replaying = recordings.is_replaying
        self._recordings = recordings
        self._run_key = run_key
        self._case_directory = case_directory
        self._call_counts: Counter[tuple[str, str]] = Counter()  # by path and unit
        self._missing_request: dict[str, Any] | None = None

    def record_call(self, request: Request | ScoringRequest, unit: str, result: EffectResult) -> EffectResult:
        """Store `result`, and return it; or return an error if it cannot be stored."""
        if result.error and result.error["code"] == BUDGET_EXHAUSTED_CODE:  # `daily_cost_usd`, and not the model
            return result
        recordings, description = self._recordings, describe_request(request, self._normalize)
        path, reply_key = recordings.get_path(description), f"{self._run_key}/{unit}"
        try:
            previous = recordings.read_recording(path)
            replies = previous.replies if previous else {}
            earlier_outcomes = replies.get(reply_key, [])[: self._count_call(path, unit)]
            replies[reply_key] = [*earlier_outcomes, self._build_outcome(request, result)]
            fingerprints = sorted((result.read_fingerprints or {}).items())
            files = {self._get_file_name(name): value.rpartition(":")[2] for name, value in fingerprints}
            content = to_json(_Recording(description, dict(sorted(replies.items())), files))
            write_atomically(path, msgspec.json.format(content, indent=1) + b"\n")
        except OSError as error:
            return EffectResult(error=_build_error(f"cannot write {path}: {error.strerror}.").to_record())
        except NikaError as error:
            return EffectResult(error=error.to_record())
        return result

    def replay_call(self, request: Request | ScoringRequest, unit: str) -> EffectResult:
        """Return the recorded result of `request`, or an error that says why there is none."""
        try:
            outcome = self._find_outcome(request, unit)
            if outcome.reply is None:
                return EffectResult(error=outcome.error)
            reply = msgspec.convert(self._recordings.secrets.detokenize_secrets(outcome.reply), Reply)
            if isinstance(request, Request) and not _fits_output_limit(reply, outcome, request.max_tokens):
                raise self._build_miss(unit, f" Its reply would differ with `max_tokens: {request.max_tokens}`.")
            return EffectResult(reply)
        except msgspec.ValidationError as error:
            return EffectResult(error=self._build_miss(unit, f" Its stored reply is invalid: {error}.").to_record())
        except NikaError as error:
            return EffectResult(error=error.to_record())

    def explain_miss(self) -> str | None:
        """Return how the request that had no recording differs from the nearest, if one had none. It reads all."""
        return self._recordings.describe_nearest(self._missing_request) if self._missing_request else None

    def _find_outcome(self, request: Request | ScoringRequest, unit: str) -> _Outcome:
        recordings, description = self._recordings, describe_request(request, self._normalize)
        path = recordings.get_path(description)
        recording = recordings.read_recording(path)
        if recording is None or not any(recording.replies.values()):
            self._missing_request = self._missing_request or description
            raise self._build_miss(unit, "")
        for name, digest in recording.files.items():
            if not has_same_content(digest, compute_fingerprint(os.path.join(recordings.root, name))):
                raise self._build_miss(unit, f" `{name}` has changed since it was recorded.")
        outcomes = recording.replies.get(f"{self._run_key}/{unit}") or next(filter(None, recording.replies.values()))
        return outcomes[min(self._count_call(path, unit), len(outcomes) - 1)]

    def _count_call(self, path: str, unit: str) -> int:
        """Return how often `unit` has made the same request before."""
        self._call_counts[path, unit] += 1
        return self._call_counts[path, unit] - 1

    def _build_outcome(self, request: Request | ScoringRequest, result: EffectResult) -> _Outcome:
        secrets = self._recordings.secrets
        if result.error:
            return _Outcome(error=secrets.mask_secrets(result.error))
        calls = tuple(replace(call, provider_metadata=None) for call in result.value.calls)
        reply = replace(result.value, calls=calls, provider_metadata=None)
        max_tokens = request.max_tokens if isinstance(request, Request) and reply.finish == "length" else None
        return _Outcome(secrets.tokenize_secrets(to_plain(reply)), max_tokens=max_tokens)

    def _normalize(self, value: Any) -> Any:
        value = self._recordings.secrets.tokenize_secrets(value)
        return map_text(value, self._remove_locations) if self._recordings.root.encode() in to_json(value) else value

    def _remove_locations(self, text: str) -> str:
        root = self._recordings.root
        return text.replace(self._case_directory + root + "/", "./").replace(root + "/", "./")

    def _get_file_name(self, name: str) -> str:
        return self._remove_locations(name).removeprefix("./")

    def _build_miss(self, unit: str, explanation: str) -> NikaError:
        directory = os.path.relpath(self._recordings.directory, self._recordings.root)
        return _build_error(
            f"`{directory}` has no recording for this request of task `{unit}`.{explanation} "
            f"If the change is intended, record again with `--record {directory}`."
        )


def _build_error(message: str) -> NikaError:
    return NikaError(RECORDING_ERROR_CODE, message, hard_stop=True, unbilled=True)


def _fits_output_limit(reply: Reply, outcome: _Outcome, max_tokens: int | None) -> bool:
    """Return whether the model could have given `reply` under the limit `max_tokens`."""
    if reply.finish == "length":
        return outcome.max_tokens in (None, max_tokens)
    return max_tokens is None or reply.usage is None or reply.usage.output_tokens <= max_tokens


def _shorten_line(line: str, diff: list[str]) -> str:
    """Return the part of a long `line` around its first difference from the other side of `diff`."""
    if len(line) <= _MAX_DIFF_LINE_LENGTH:
        return line
    other_lines = [other[1:] for other in diff if {other[0], line[0]} == {"+", "-"}]
    common_length = max(
        (sum(takewhile(bool, map(eq, line[1:], other, strict=False))) for other in other_lines), default=0
    )
    start = max(1, common_length - _MAX_DIFF_LINE_LENGTH // 4)
    return f"{line[0]}…{line[start : start + _MAX_DIFF_LINE_LENGTH]}…"
