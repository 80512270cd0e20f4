"""Scans the watched files during a run, and keeps the review state and the trace up to date."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.engine.context import RunContext
from nika.engine.effects import EffectRequest, FileScan, unwrap_result
from nika.engine.reviews.changes import attribute_changes, build_scan_effect, restore_review_state
from nika.engine.reviews.file_access import WriteLog
from nika.language.permits import Permits
from nika.tools.context import EffectContext
from nika.trace.events import FilesScanned
from nika.trace.reviews import Review, ReviewState, Source, get_content


class ScanRequest(Struct, frozen=True, eq=False):
    """A reason to scan. With a `question_key`, that question is watched from the scan on.

    Attributes:
        sources: The question's sources, earliest first.
        read_fingerprints: By source ID, the fingerprint of each file at the time when a tool read it.
    """

    question_key: str | None = None
    call_hash: str = ""
    sources: Sequence[Source] = ()
    read_fingerprints: dict[str, dict[str, str]] = {}


class Scanner:
    """Owns the review state of one attempt.

    Attributes:
        stale_keys: The printed keys of the questions whose files have changed, as of the latest scan.
    """

    def __init__(self, run: RunContext) -> None:
        self.state = restore_review_state(run.spec.checkpoint.reviews, run.secrets)
        self.stale_keys = self.state.find_stale_questions()
        self.writes = WriteLog()
        self._run = run
        self._scanned_patterns = {source.patterns for source in self.state.sources.values()}
        self._pending_requests: list[ScanRequest] = []
        self._lock = asyncio.Lock()
        self._previous_scan_ns = 0

    async def scan_files(self, request: ScanRequest) -> None:
        """Return after a scan that began after this call. Concurrent requests share one.

        Raises:
            NikaError: The executor could not scan.
        """
        self._pending_requests.append(request)
        async with self._lock:
            if request in self._pending_requests:
                batch = list(self._pending_requests)
                await self._execute_batch(batch)
                del self._pending_requests[: len(batch)]

    async def watch_source(self, source: Source) -> None:
        """Watch the files of a process that is about to start. It scans only if nothing watches them yet."""
        if source.patterns not in self._scanned_patterns:
            await self.scan_files(ScanRequest(sources=[source]))
        if self.state.sources.get(source.id) != source:
            self.apply_update(ReviewState(sources={source.id: source}))

    def apply_update(self, update: ReviewState) -> None:
        """Merge `update` into the state, and write it to the trace."""
        self.state.merge(update)
        self.stale_keys = self.state.find_stale_questions()
        if update.fingerprints or update.sources or update.reviews:
            self._run.journal.append(FilesScanned(update))

    async def _execute_batch(self, requests: list[ScanRequest]) -> None:
        run, state = self._run, self.state
        sources = {source.id: source for request in requests for source in request.sources}
        first_reads = self._find_first_reads(requests)
        scan = await self._execute_scan(sources, [read for reads in first_reads.values() for read in reads])
        update = attribute_changes(state, scan, run.spec.unreviewed_files, run.project.root)
        state.merge(update)

        outdated_reads = set(scan.outdated_reads)
        for source_id, source in sources.items():
            previous = state.sources.get(source_id)
            changed = dict(previous.changed) if previous else {}
            for name, fingerprint in first_reads.get(source_id, ()):
                if (name, fingerprint) in outdated_reads:
                    changed[name] = get_content(fingerprint)
            if (updated := replace(source, changed=changed)) != previous:
                update.sources[source_id] = updated
        for request in requests:
            if request.question_key:
                update.reviews[request.question_key] = _build_review(request, state.reviews.get(request.question_key))
        self._scanned_patterns.update(source.patterns for source in sources.values())
        self.apply_update(update)

    async def _execute_scan(self, new_sources: dict[str, Source], first_reads: list[tuple[str, str]]) -> FileScan:
        run, sources = self._run, (self.state.sources | new_sources).values()
        if not sources:
            return FileScan({}, [], [])
        effect = build_scan_effect(sources, self.state, run.spec.unreviewed_files, self.writes.list_windows())
        effect = replace(effect, first_reads=tuple(first_reads), previous_scan_ns=self._previous_scan_ns)
        started_ns = run.executor.get_time_ns()
        self.writes.has_unscanned_writes = False
        result = await run.executor.execute(EffectRequest(effect, EffectContext(permits=Permits())))
        scan = msgspec.convert(unwrap_result(result), FileScan)
        self._previous_scan_ns = started_ns
        return scan if run.seed is None else _strip_file_times(scan, self.state.fingerprints)

    def _find_first_reads(self, requests: list[ScanRequest]) -> dict[str, list[tuple[str, str]]]:
        """Return, by source ID, the name and read fingerprint of each file that is not watched for it yet."""
        read_fingerprints = {key: reads for request in requests for key, reads in request.read_fingerprints.items()}
        first_reads = {}
        for source_id, fingerprints in read_fingerprints.items():
            source = self.state.sources.get(source_id)
            watched_names = set(source.files if source else ())
            first_reads[source_id] = [entry for entry in fingerprints.items() if entry[0] not in watched_names]
        return first_reads


def _strip_file_times(scan: FileScan, previous_fingerprints: dict[str, str]) -> FileScan:
    """Keep only the content of each fingerprint, so that the trace of a seeded run is reproducible."""
    fingerprints = {
        name: fingerprint and f":{get_content(fingerprint)}"
        for name, fingerprint in scan.fingerprints.items()
        if get_content(fingerprint) != get_content(previous_fingerprints.get(name, ""))
    }
    return replace(scan, fingerprints=fingerprints)


def _build_review(request: ScanRequest, previous: Review | None) -> Review:
    """A question that is asked again with the same content, about the same results, keeps its recorded changes."""
    is_repeated = previous is not None and previous.call_hash == request.call_hash and not previous.is_superseded
    return Review(
        call_hash=request.call_hash,
        sources=tuple(source.id for source in request.sources),
        changed=previous.changed if previous and is_repeated else {},
    )
