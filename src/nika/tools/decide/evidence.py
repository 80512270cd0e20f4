"""Resolves a snapshot of evidence into known values, missing keys and conflicts, whatever the order of its items."""

from datetime import datetime
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.language.type_parser import parse_type
from nika.language.types import find_type_mismatch
from nika.language.values import to_sorted_json
from nika.tools.decide.bundle import Bundle, EvidenceKey, Integrity, Timestamp

_INTEGRITY_RANKS = {name: rank for rank, name in enumerate(get_args(Integrity))}


class Quality(Struct, frozen=True):
    completeness: Literal["complete", "paginated_partial", "source_down", "permission_denied"] = "complete"


class EvidenceItem(Struct, frozen=True):
    key: str
    value: Any
    source: str
    integrity: Integrity = "untrusted"
    observed_at: Timestamp | None = None
    digest: str | None = None
    quality: Quality = Quality()


class Snapshot(Struct, frozen=True):
    evidence: list[EvidenceItem]
    t: Timestamp | None = None


class ResolvedEvidence(Struct, frozen=True):
    """The evidence of a snapshot after validation and conflict resolution."""

    snapshot_time: datetime | None
    values: dict[str, Any]
    missing: list[str]  # the required keys that are unknown
    conflicts: list[dict[str, Any]]
    digests: list[str]


def _build_error(reason: str) -> NikaError:
    return NikaError("NIKA-DECIDE-002", f"the evidence is invalid: {reason}")


def _is_usable(item: EvidenceItem, bundle: Bundle, snapshot_time: datetime | None) -> bool:
    """Return whether `item` is complete and unexpired. Raises NIKA-DECIDE-002 if it violates the schema."""
    if (key := bundle.evidence_schema.get(item.key)) is None:
        raise _build_error(
            f"the bundle declares no key `{item.key}`.{format_suggestion(item.key, bundle.evidence_schema)}"
        )
    if reason := find_type_mismatch(item.value, parse_type(key.type)):
        raise _build_error(f"`{item.key}` does not match its type: {reason}")
    if key.sources is not None and item.source not in key.sources:
        raise _build_error(f"`{item.key}` comes from `{item.source}`, but only {', '.join(key.sources)} may provide it")
    if _INTEGRITY_RANKS[item.integrity] < _INTEGRITY_RANKS[key.integrity]:
        raise _build_error(f"`{item.key}` is {item.integrity}, but must be at least {key.integrity}")
    return item.quality.completeness == "complete" and _is_fresh(item, key, snapshot_time)


def _is_fresh(item: EvidenceItem, key: EvidenceKey, snapshot_time: datetime | None) -> bool:
    if key.ttl_seconds is None:
        return True
    if snapshot_time is None or item.observed_at is None:
        raise _build_error(f"`{item.key}` has a `ttl`, so it needs `observed_at`, and the snapshot needs `t`")
    return (snapshot_time - item.observed_at).total_seconds() <= key.ttl_seconds


def resolve_evidence(data: Any, bundle: Bundle) -> ResolvedEvidence:
    """Validate the snapshot `data` against `bundle`, and resolve each key's value. Raises NIKA-DECIDE-002."""
    try:
        snapshot = msgspec.convert(data, Snapshot)
    except msgspec.ValidationError as error:
        raise _build_error(str(error)) from None
    if snapshot.t is None and bundle.manifest.valid_until is not None:
        raise _build_error("the bundle has `manifest.valid_until`, so the snapshot needs `t`")
    items_by_key: dict[str, list[EvidenceItem]] = {}
    for item in sorted(snapshot.evidence, key=lambda item: (item.key, item.source, to_sorted_json(item.value))):
        if _is_usable(item, bundle, snapshot.t):
            items_by_key.setdefault(item.key, []).append(item)
    values, conflicts = {}, []
    for name, items in items_by_key.items():
        top_rank = max(_INTEGRITY_RANKS[item.integrity] for item in items)
        top_items = [item for item in items if _INTEGRITY_RANKS[item.integrity] == top_rank]
        is_unanimous = len({to_sorted_json(item.value) for item in top_items}) == 1
        required = bundle.evidence_schema[name].required
        in_conflict = not is_unanimous and top_items[0].integrity == "authoritative"
        if in_conflict:
            conflicting_items = [
                {"digest": item.digest, "source": item.source, "value": item.value} for item in top_items
            ]
            conflicts.append({"class": "unresolved", "key": name, "required": required, "witness": conflicting_items})
        # A disputed value is unknown, except that the receipt shows one when the outcome is `human_required` anyway.
        if is_unanimous or (in_conflict and required):
            values[name] = top_items[0].value
    if reason := bundle.find_unusable_value(values):
        raise _build_error(reason)
    missing = sorted(name for name, key in bundle.evidence_schema.items() if key.required and name not in values)
    return ResolvedEvidence(
        snapshot.t, values, missing, conflicts, sorted(item.digest for item in snapshot.evidence if item.digest)
    )
