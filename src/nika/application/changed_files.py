"""Finds the recorded results and answers that files changed since the previous attempt have made stale. It blocks."""

import os
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache, cached_property

from msgspec.structs import replace

from nika.application.control import ControlQueue
from nika.application.first_release import is_from_first_release, iter_upstream_paths
from nika.application.previous_attempt import PreviousAttempt
from nika.engine.effects import WriteWindow
from nika.engine.reviews.changes import attribute_changes, build_scan_effect, restore_review_state
from nika.engine.reviews.file_access import ALL_PATHS, get_process_patterns
from nika.engine.workflow_tree import is_mandatory, iter_tasks_on_path
from nika.language.model import Agent, Exec, Workflow
from nika.language.permits import Permits
from nika.project.settings import Project
from nika.security.secrets import Secrets
from nika.storage.fingerprints import compute_fingerprint, get_modification_time_ns, has_same_content
from nika.trace.reviews import Review, ReviewState, Source
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore
from nika.trace.unit_key import UnitKey

_ONE_SECOND_NS = 10**9
_MAX_WRITE_DELAY_NS = 10_000_000  # between the timestamp of a local event and its write
_UNKNOWN_CONTENT = "unknown"


class ChangeDetector:
    """Compares the project's files with what the `previous` attempt saw.

    Args:
        workflow: The workflow as it is now.
        secrets: Restores the file names in the trace.
        unreviewed_files: The files whose changes never count for a process.
    """

    def __init__(
        self,
        previous: PreviousAttempt,
        workflow: Workflow,
        project: Project,
        secrets: Secrets,
        unreviewed_files: Sequence[str],
    ) -> None:
        self._state = state = previous.state
        self._run_id = previous.run_id
        self._workflow = workflow
        self._project = project
        self._secrets = secrets
        self._unreviewed_files = unreviewed_files
        self._permits = workflow.permits or Permits()
        self._fingerprints: dict[str, str] = {}
        trace_status = os.stat(previous.trace_path)
        self._ended_ns = trace_status.st_mtime_ns if state.manifest.has_virtual_clock else state.latest_ns
        self._is_unmoved = not self._is_copy(trace_status.st_ctime_ns)
        self._changes_by_patterns: dict[tuple[str, ...], list[str]] = {}
        self._has_interrupted_process = any(effect.writes_any_permitted_path for effect in state.interrupted_effects)
        self._interrupted_write_paths: tuple[str, ...] = tuple(
            secrets.detokenize_secrets(path)
            for effect in state.interrupted_effects
            for path in effect.write_paths or ()
        )

    def _is_copy(self, trace_changed_ns: int) -> bool:
        """Return whether the project was copied or checked out since the attempt, which renews every file's times."""
        write_delay_ns = trace_changed_ns - self._ended_ns
        if write_delay_ns >= _ONE_SECOND_NS:
            return True
        if write_delay_ns < _MAX_WRITE_DELAY_NS and not self._state.manifest.has_virtual_clock:
            return False
        # The trace's own time is inconclusive, but a copy renews the workflow file too.
        started_ns = datetime.fromisoformat(self._run_id.partition("-")[0]).timestamp() * 1e9
        workflow_path = os.path.join(self._project.root, self._workflow.path)
        return os.path.isfile(workflow_path) and os.stat(workflow_path).st_ctime_ns > started_ns

    # Processes

    def scan_reviewed_files(self) -> ReviewState:
        """Return the previous attempt's review state, with secrets restored and the changes since then added."""
        reviews = restore_review_state(self._state.checkpoint.reviews, self._secrets)
        if is_from_first_release(self._state.manifest):
            self._watch_open_questions(reviews)
        elif reviews.sources:
            from nika.executors.file_scan import scan_files

            excluded = self._unreviewed_files
            effect = build_scan_effect(reviews.sources.values(), reviews, excluded, self._unscanned_writes)
            reviews.merge(attribute_changes(reviews, scan_files(effect, self._project), excluded, self._project.root))
        return reviews

    def _watch_open_questions(self, reviews: ReviewState) -> None:
        """Add the open questions of a run that took no fingerprints. File times show what has changed so far."""
        from nika.executors.file_scan import scan_files

        for question in self._state.questions.values():
            sources = []
            for path in iter_upstream_paths(self._state, self._workflow, UnitKey.parse(question.key)):
                if patterns := self._get_process_patterns(path):
                    changed = dict.fromkeys(self._find_changes_by_time(patterns), _UNKNOWN_CONTENT)
                    sources.append(Source(task=str(path), patterns=patterns, changed=changed))
            if sources:
                reviews.sources |= {source.id: source for source in sources}
                reviews.reviews[question.key] = Review(
                    call_hash=question.hash,
                    sources=tuple(source.id for source in sources),
                    changed={name: _UNKNOWN_CONTENT for source in sources for name in source.changed},
                )
        effect = build_scan_effect(reviews.sources.values(), reviews, self._unreviewed_files, ())
        reviews.fingerprints = scan_files(effect, self._project).fingerprints

    def _find_changes_by_time(self, patterns: tuple[str, ...]) -> list[str]:
        """Return the files under `patterns` that changed since the attempt ended. In a copy, times show nothing."""
        if self._is_unmoved and patterns not in self._changes_by_patterns:
            from nika.executors.file_scan import find_changes_since

            self._changes_by_patterns[patterns] = find_changes_since(
                self._ended_ns, patterns, self._unreviewed_files, self._unscanned_writes, self._project
            )
        return self._changes_by_patterns.get(patterns, [])

    def find_stale_mandatory_units(self, reviews: ReviewState) -> list[UnitKey]:
        """Return the key of each mandatory unit whose processes could read a file that has changed.

        Upstream of a question, fingerprints decide. Elsewhere the run took none, so file times decide, and only while
        the run still has work that the result could admit.
        """
        process_sources = [source for source in reviews.sources.values() if source.is_process]
        watched_paths = {source.task_path for source in process_sources}
        stale_paths = {source.task_path for source in process_sources if source.changed}

        @cache
        def is_stale(path: UnitKey) -> bool:
            if not is_mandatory(self._workflow, path):
                return False
            if path in watched_paths:
                return path in stale_paths
            if self._state.status is RunStatus.SUCCESS:
                return False
            patterns = self._get_process_patterns(path)
            return bool(patterns and self._find_changes_by_time(patterns))

        return [key for key in self._state.checkpoint.call_records if is_stale(key.strip_items())]

    def _get_process_patterns(self, path: UnitKey) -> tuple[str, ...]:
        """Return what the processes of the task at `path` could read, which is nothing if it starts none."""
        permits, verb = self._permits, None
        for workflow, task in iter_tasks_on_path(self._workflow, path):
            task_permits = (workflow.permits or Permits()).override(task.fence.permits)
            permits, verb = permits.intersect(task_permits, self._project.root), task.verb
        starts_process = isinstance(verb, Exec) or (isinstance(verb, Agent) and bool(verb.commands))
        return get_process_patterns(permits, is_confined=self._project.sandbox) if starts_process else ()

    @cached_property
    def _writable(self) -> Permits:
        """All that the run may have written. Neither MCP tools nor processes without a sandbox are confined."""
        is_confined = self._project.sandbox and not any(tool.startswith("mcp:") for tool in self._permits.tools)
        return self._permits if is_confined else Permits(write=(*ALL_PATHS, *self._permits.write))

    @cached_property
    def _unscanned_writes(self) -> list[WriteWindow]:
        """What the previous attempt may have written after its last scan. One that reached its end scanned last."""
        if self._state.status is not RunStatus.INTERRUPTED:
            return []
        heartbeat_ns = ControlQueue(TraceStore(self._project.root), self._run_id).get_last_heartbeat_ns()
        alive_ns, patterns = max(self._ended_ns, heartbeat_ns), self._writable.write
        windows = [
            WriteWindow(patterns=patterns, end_ns=self._ended_ns),
            WriteWindow(paths=self._interrupted_write_paths, end_ns=alive_ns + _ONE_SECOND_NS),
        ]
        if self._has_interrupted_process:  # it died with the engine; a file that was reviewed gets no grace period
            windows.append(WriteWindow(patterns=patterns, end_ns=alive_ns, creation_grace_ns=_ONE_SECOND_NS))
        return windows

    # Tools

    def drop_stale_reads(self, changed_files: Collection[str], exempt_keys: Collection[UnitKey]) -> list[UnitKey]:
        """Truncate each unit's call log at the first call that read a file which has been changed externally since.

        Args:
            changed_files: Files that a scan found to have changed.
            exempt_keys: Units whose logs are kept whole.

        Returns:
            The keys of the truncated units.
        """
        truncated_keys = []
        for key, records in self._state.checkpoint.call_records.items():
            for step, record in enumerate(records):
                if not record.read_fingerprints:
                    continue
                reads = record.read_fingerprints.items()
                if key not in exempt_keys and any(self._has_changed(*read, changed_files) for read in reads):
                    del records[step:]
                    truncated_keys.append(key)
                    break
                baselines = {name: self._get_baseline(name, fingerprint) for name, fingerprint in reads}
                records[step] = replace(record, read_fingerprints=baselines)
        return truncated_keys

    def _has_changed(self, name: str, read_fingerprint: str, changed_files: Collection[str]) -> bool:
        """Return whether anything but the run itself has changed the file or directory `name` since it was read."""
        path, fingerprint = self._get_path(name), self._get_fingerprint(name)
        differs_from_read = not has_same_content(fingerprint, read_fingerprint)
        is_directory = os.path.isdir(path)
        is_writable = self._writable.allows_path("write", path, self._project.root)
        if differs_from_read and not is_directory and not is_writable:
            return True
        if differs_from_read and self._secrets.detokenize_secrets(name) in changed_files:
            return True
        ending = self._state.ending
        if ending and (final_fingerprint := (ending.file_fingerprints or {}).get(name)):
            if is_directory and not has_same_content(read_fingerprint, final_fingerprint):
                return False  # listing it again would show the run's own changes
            return not has_same_content(fingerprint, final_fingerprint)
        # The run never reached its end, so its own writes are identified by their time.
        if not differs_from_read or path in self._interrupted_targets:
            return False
        if get_modification_time_ns(path, include_renames=self._is_unmoved) <= self._ended_ns:
            return False
        return not (self._has_interrupted_process and self._permits.allows_path("write", path, self._project.root))

    @cached_property
    def _interrupted_targets(self) -> set[str]:
        """The real paths that tools were writing when the attempt ended, and their directories."""
        paths = {os.path.realpath(os.path.join(self._project.root, path)) for path in self._interrupted_write_paths}
        return paths | {os.path.dirname(path) for path in paths}

    def _get_baseline(self, name: str, read_fingerprint: str) -> str:
        """Return the fingerprint that later resumes compare with. For a file, it includes the run's own writes."""
        return read_fingerprint if os.path.isdir(self._get_path(name)) else self._get_fingerprint(name)

    def _get_path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._project.root, self._secrets.detokenize_secrets(name)))

    def _get_fingerprint(self, name: str) -> str:
        if name not in self._fingerprints:
            self._fingerprints[name] = compute_fingerprint(self._get_path(name))
        return self._fingerprints[name]
