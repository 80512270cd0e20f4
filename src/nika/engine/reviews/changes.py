"""The steps before and after a scan, which a live run and the preparation of a resume share."""

from collections.abc import Iterable, Sequence
from functools import cache

import msgspec
from msgspec.structs import replace

from nika.engine.effects import FileScan, ScanEffect, WriteWindow
from nika.language.permits import Permits
from nika.language.values import to_builtins
from nika.security.secrets import Secrets
from nika.trace.reviews import ChangedFiles, ReviewState, Source, get_content


def restore_review_state(stored: ReviewState | None, secrets: Secrets) -> ReviewState:
    """Return a copy of a checkpoint's review state in which file names have their secrets back."""
    return msgspec.convert(secrets.detokenize_secrets(to_builtins(stored)), ReviewState) if stored else ReviewState()


def build_scan_effect(
    sources: Iterable[Source], state: ReviewState, excluded: Sequence[str], writes: Sequence[WriteWindow]
) -> ScanEffect:
    """Build the effect that scans the files of `sources`, and compares them with `state`."""
    patterns: dict[str, None] = {}
    files: dict[str, None] = {}
    for source in sources:
        patterns |= dict.fromkeys(source.patterns)
        files |= dict.fromkeys(source.files)
    return ScanEffect(
        patterns=tuple(patterns),
        files=tuple(files),
        excluded=tuple(excluded),
        fingerprints=state.fingerprints,
        writes=tuple(writes),
    )


def attribute_changes(state: ReviewState, scan: FileScan, excluded: Sequence[str], root: str) -> ReviewState:
    """Return the update to `state` that records the external changes of `scan` on sources and questions."""
    update = ReviewState(fingerprints=scan.fingerprints)
    changed_names = set(scan.external_changes)
    if not changed_names:
        return update

    @cache
    def match_changed_names(patterns: tuple[str, ...]) -> set[str]:
        permits = Permits(read=patterns)
        return {name for name in changed_names.difference(excluded) if permits.allows_path("read", name, root)}

    def add_changes(changed: ChangedFiles, names: set[str]) -> ChangedFiles:
        changed = dict(changed)
        for name in sorted(names):
            reviewed_content = changed.setdefault(name, get_content(state.fingerprints.get(name, "")))
            if reviewed_content == get_content(scan.fingerprints[name]):
                del changed[name]
        return changed

    names_by_source = {
        source_id: match_changed_names(source.patterns) | changed_names.intersection(source.files)
        for source_id, source in state.sources.items()
    }
    for source_id, source in state.sources.items():
        if names := names_by_source[source_id]:
            update.sources[source_id] = replace(source, changed=add_changes(source.changed, names))
    for key, review in state.reviews.items():
        if names := {name for source_id in review.sources for name in names_by_source[source_id]}:
            update.reviews[key] = replace(review, changed=add_changes(review.changed, names))
    return update
