"""The traces of a project: where they are, which are live, and which have been resumed.

Invariants:
- A writer holds an exclusive lock on its trace from before its first write, so a dead run never looks live.
- A trace is `RUN.ndjson.part` until it holds everything that it carries over. An unpublished trace ran no effect.
- `.nika/resumed/RUN` names the successor of RUN before that successor is published. It counts only once the
  successor's `.part` file is gone, so it is cleared before an abandoned `.part` file is deleted.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from nika.errors import RefusedError, UsageError
from nika.storage.layout import StateDirectory, sync_directory
from nika.storage.locks import is_locked, lock_file
from nika.trace.blob_directories import (
    BLOB_DIRECTORY_SUFFIX,
    TRACE_SUFFIX,
    UNPUBLISHED_SUFFIX,
    get_blob_directory,
    is_run_id,
    read_blob_directory,
    remove_unused_blobs,
)
from nika.trace.checkpoint import Question
from nika.trace.codec.lines import MAX_LINE_BYTES
from nika.trace.events import RunEnded, RunStarted, TraceEntry
from nika.trace.spend import Spend
from nika.trace.status import RunStatus

REMOTE_MARKER_SUFFIX = ".remote"  # beside a trace while a cluster runs it, since no one process then holds its lock
_CREATION_GRACE_SECONDS = 60  # an empty `.part` file this recent may be about to be locked
_TYPICAL_LINE_BYTES = 4096


class RunSummary(Struct, frozen=True, kw_only=True):
    """A run as its first and last events describe it. The chain between them is not checked."""

    id: str
    trace: str
    workflow: str = ""
    file: str = ""
    config: str | None = None
    state: RunStatus
    started_ns: int = 0
    duration_ms: int | None = None
    spend: Spend | None = None  # of the whole run
    questions: list[Question] = []
    resumed_from: str | None = None
    resumed_by: str | None = None


def get_run_id(trace: str) -> str:
    return os.path.basename(trace).removesuffix(TRACE_SUFFIX)


def is_live(trace: str) -> bool:
    """Return whether a process or a cluster is writing the trace at the path `trace`."""
    try:
        return is_locked(trace) or os.path.exists(trace + REMOTE_MARKER_SUFFIX)
    except OSError:
        return False


def remove_unpublished_trace(trace: str) -> None:
    """Delete the files of the unpublished `trace`. The `.part` file goes last, so a crash leaves it for a retry."""
    import shutil

    shutil.rmtree(get_blob_directory(trace), ignore_errors=True)
    for suffix in (REMOTE_MARKER_SUFFIX, UNPUBLISHED_SUFFIX):
        with suppress(FileNotFoundError):
            os.unlink(trace + suffix)


class TraceStore(StateDirectory):
    """The traces of the project at `root`."""

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.traces_directory = f"{self.state_directory}/traces"

    def get_trace_path(self, run_id: str) -> str:
        return f"{self.traces_directory}/{run_id}{TRACE_SUFFIX}"

    def list_run_ids(self) -> list[str]:
        """Return the ID of each published trace, newest first."""
        names = self._list_file_names()
        return sorted((name.removesuffix(TRACE_SUFFIX) for name in names if name.endswith(TRACE_SUFFIX)), reverse=True)

    def _list_file_names(self) -> list[str]:
        try:
            return os.listdir(self.traces_directory)
        except FileNotFoundError:
            return []

    def find_trace(self, name: str, workflow: str | None = None) -> str:
        """Return the path of the trace that `name` selects.

        Args:
            name: A path, a run's ID or its random suffix, or `last`.
            workflow: Restricts `last` to the runs of the workflow with this name.

        Raises:
            UsageError: No single trace matches.
        """
        if name == "last":
            for run_id in self.list_run_ids():
                if workflow is None or self.read_summary(run_id).workflow == workflow:
                    return self.get_trace_path(run_id)
            qualifier = f" of `{workflow}`" if workflow else ""
            raise UsageError(
                "NIKA-USAGE-002", f"there is no trace{qualifier} in {self.traces_directory}. Run a workflow first."
            )
        for path in (os.path.join(self.root, name), self.get_trace_path(name)):
            if os.path.isfile(path):
                return path
        matches = [run_id for run_id in self.list_run_ids() if run_id.endswith(f"-{name}")]
        if len(matches) != 1:
            raise UsageError("NIKA-USAGE-002", f"`{name}` is not a trace's path or a run's id. See `nika trace ls`.")
        return self.get_trace_path(matches[0])

    def iter_summaries(self) -> Iterator[RunSummary]:
        return map(self.read_summary, self.list_run_ids())

    def list_paused_runs(self) -> list[RunSummary]:
        """Return the paused runs that have not been resumed, newest first."""
        return [
            summary for summary in self.iter_summaries() if summary.state is RunStatus.PAUSED and not summary.resumed_by
        ]

    def read_summary(self, run_id: str) -> RunSummary:
        """Return the summary of a run. It does not raise: an invalid trace has the state UNREADABLE."""
        path = self.get_trace_path(run_id)
        try:
            first, last = _read_first_and_last_entries(path)
            is_running = not isinstance(last.event, RunEnded) and is_live(path)
            if not isinstance(last.event, RunEnded) and not is_running:  # it may have ended since it was read
                first, last = _read_first_and_last_entries(path)
            successor = self.find_successor(run_id)
        except OSError, ValueError:
            return RunSummary(id=run_id, trace=path, state=RunStatus.UNREADABLE)
        manifest, ending = first.event, last.event
        if not isinstance(manifest, RunStarted):
            return RunSummary(id=run_id, trace=path, state=RunStatus.UNREADABLE)
        summary = RunSummary(
            id=run_id,
            trace=path,
            workflow=manifest.workflow_name,
            file=manifest.workflow_path,
            config=manifest.config_directory,
            state=RunStatus.RUNNING if is_running else RunStatus.INTERRUPTED,
            started_ns=first.timestamp_ns,
            resumed_from=manifest.resumed_from,
            resumed_by=successor,
        )
        if not isinstance(ending, RunEnded):
            return summary
        return replace(
            summary,
            state=ending.status,
            duration_ms=(last.timestamp_ns - first.timestamp_ns) // 1_000_000,
            spend=ending.total_spend,
            questions=list(ending.questions),
        )

    def read_latest_attempt(self, run_id: str) -> RunSummary:
        """Return the summary of the last attempt in the chain of resumes that starts at `run_id`."""
        while successor := self.find_successor(run_id):
            run_id = successor
        return self.read_summary(run_id)

    def find_successor(self, run_id: str) -> str | None:
        """Return the ID of the run that resumed this one, if its trace was published."""
        try:
            with open(f"{self.state_directory}/resumed/{run_id}") as file:
                successor = file.read()
        except FileNotFoundError:
            return None
        is_unpublished = os.path.exists(self.get_trace_path(successor) + UNPUBLISHED_SUFFIX)
        return successor if successor and not is_unpublished else None

    @contextmanager
    def lock_for_resume(self, trace: str, run_id: str) -> Iterator[ResumeLock]:
        """Hold the exclusive right to resume a run. `trace` is the path of its trace, or of a copy.

        Raises:
            RefusedError: The run is live, is being resumed, or has been resumed.
        """
        if os.path.exists(marker := self.get_trace_path(run_id) + REMOTE_MARKER_SUFFIX):
            raise RefusedError(
                "NIKA-TRACE-004",
                f"run {run_id} is still running, on a Temporal cluster. Follow it: nika run --temporal HOST:PORT "
                f"--attach {run_id}\nIf that cluster is gone for good, delete {marker} and resume again.",
            )
        if is_live(trace) or is_live(self.get_trace_path(run_id)):
            raise RefusedError(
                "NIKA-TRACE-004", f"run {run_id} is still running. Wait, or: nika control {run_id} pause"
            )
        self.remove_abandoned_traces()
        directory = self.ensure_directory("resumed")
        with ExitStack() as stack:
            try:
                descriptor = stack.enter_context(lock_file(f"{directory}/{run_id}", create=True))
            except BlockingIOError:
                raise RefusedError("NIKA-TRACE-004", f"another process is resuming run {run_id} right now.") from None
            if successor := self.find_successor(run_id):
                has_trace = os.path.exists(self.get_trace_path(successor))
                advice = (
                    f"Resume that one: --resume {successor}" if has_trace else "That trace is gone, so start a new run."
                )
                raise RefusedError("NIKA-TRACE-005", f"run {run_id} has already been resumed, as {successor}. {advice}")
            lock = ResumeLock(descriptor, directory)
            if os.fstat(descriptor).st_size:  # it names a successor that was never published
                lock.set_successor("")
            yield lock

    def remove_abandoned_traces(self) -> None:
        """Delete each unpublished trace whose writer died, with its blobs. One that cannot be deleted now is left.

        This lists every trace, so the start of a new local run does not call it.
        """
        for name in self._list_file_names():
            run_id = name.removesuffix(TRACE_SUFFIX + UNPUBLISHED_SUFFIX)
            if run_id != name and is_run_id(run_id):
                with suppress(OSError):
                    self._remove_if_abandoned(run_id)

    def _remove_if_abandoned(self, run_id: str) -> None:
        trace = self.get_trace_path(run_id)
        status = os.stat(trace + UNPUBLISHED_SUFFIX)
        if not status.st_size and time.time() - status.st_mtime < _CREATION_GRACE_SECONDS:
            return
        with lock_file(trace + UNPUBLISHED_SUFFIX):
            if not os.path.exists(trace):  # else it was published just before the lock was taken
                self._revoke_successor(run_id)
                remove_unpublished_trace(trace)

    def _revoke_successor(self, successor: str) -> None:
        """Clear the record that names `successor`, so that the run that it resumed can be resumed again."""
        directory = self.ensure_directory("resumed")
        for entry in os.scandir(directory):
            with open(entry.path, "rb") as record:
                if record.read() != successor.encode():
                    continue
            with lock_file(entry.path) as descriptor:
                if os.read(descriptor, len(successor) + 1) == successor.encode():
                    ResumeLock(descriptor, directory).set_successor("")

    def remove_trace(self, trace: str) -> None:
        """Delete the trace at the path `trace`, or raise RefusedError if it is live.

        Its blobs stay until `remove_unused_blobs`, unless it is a copy outside this store.
        """
        if is_live(trace):
            raise RefusedError("NIKA-TRACE-004", f"run {get_run_id(trace)} is still running, so its trace stays.")
        directory, blob_directory_name = os.path.split(os.path.abspath(read_blob_directory(trace)))
        os.unlink(trace)
        if directory != self.traces_directory:
            remove_unused_blobs(self, directory, [blob_directory_name])

    def remove_unused_blobs(self) -> None:
        """Delete the blobs of each run that has no trace left, however its traces were removed."""
        names = [name for name in self._list_file_names() if name.endswith(BLOB_DIRECTORY_SUFFIX)]
        remove_unused_blobs(self, self.traces_directory, names)


class ResumeLock(Struct, frozen=True):
    """A locked file in `directory` that names a run's successor."""

    descriptor: int
    directory: str

    def set_successor(self, successor: str) -> None:
        """Durably replace the content of the file. An empty `successor` leaves the run resumable."""
        os.ftruncate(self.descriptor, 0)
        os.pwrite(self.descriptor, successor.encode(), 0)
        os.fsync(self.descriptor)
        sync_directory(self.directory)


def _read_first_and_last_entries(path: str) -> tuple[TraceEntry, TraceEntry]:
    """Return the events at both ends of a trace. The first one stands in for a last line that is incomplete."""
    from nika.storage.blobs import read_blob  # a new run needs neither of these
    from nika.trace.codec.decoding import decode_summary_line

    with open(path, "rb", buffering=_TYPICAL_LINE_BYTES) as file:
        first_line = file.readline(MAX_LINE_BYTES)
        file_size = file.seek(0, os.SEEK_END)
        for tail_size in (_TYPICAL_LINE_BYTES, MAX_LINE_BYTES + 2):
            offset = file.seek(max(0, file_size - tail_size))
            _, separator, last_line = file.read(file_size - offset).removesuffix(b"\n").rpartition(b"\n")
            if separator or not offset:
                break

    def load_blob(name: str) -> bytes:
        return read_blob(read_blob_directory(path), name)

    first = decode_summary_line(first_line, load_blob)
    try:
        return first, decode_summary_line(last_line, load_blob)
    except ValueError:
        return first, first
