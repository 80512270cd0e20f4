"""The list of all runs, with what filters need to know of each, so that they do not open every trace again.

An entry reads its trace only when a filter asks. What it has read from a trace that has ended cannot change.
"""

import mmap
import os
from contextlib import suppress
from functools import cached_property
from threading import Lock
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nika.errors import NikaError
from nika.trace.codec.formats import EVENT_FORMATS
from nika.trace.events import QuestionOpened, RunStarted
from nika.trace.reader import read_manifest
from nika.trace.status import RunStatus
from nika.trace.store import RunSummary
from nika.web.excerpts import build_excerpt, build_line_excerpt
from nika.web.json_api import JsonObject
from nika.web.working_directories import WorkingDirectories, WorkingDirectory

_MAX_SEARCHED_INPUT_CHARACTERS = 2000
_QUESTION_MARKER = f'"kind":"{EVENT_FORMATS[QuestionOpened].kind}"'.encode()


def list_models(manifest: RunStarted) -> list[str]:
    """Return the models of a run. A trace of an earlier release names only the one that replaced the default."""
    return manifest.models or ([manifest.model] if manifest.model else [])


class RunDescription(NamedTuple):
    """`inputs` is a short excerpt. `search_text` has the ID, workflow, file, models and inputs, case-folded."""

    models: list[str]
    inputs: JsonObject | None
    search_text: str


class RunEntry:
    """One attempt, with the ID `id`, in `directory`."""

    def __init__(self, run_id: str, directory: WorkingDirectory) -> None:
        self.id = run_id
        self.directory = directory
        self.store = directory.service.project.store
        self.is_resumed = False
        self._final_summary: RunSummary | None = None
        self._file = ""
        self._scanned_size = 0

    @property
    def state(self) -> RunStatus:
        """The attempt's current state."""
        return self.cached_summary.state

    @property
    def cached_summary(self) -> RunSummary:
        """Its summary, read only once after it has ended. Use `read_summary` for `questions` and `resumed_by`."""
        return self._final_summary or self.read_summary()

    @property
    def file(self) -> str:
        """The path of its workflow, relative to the server's directory."""
        if not self._file:
            self.read_summary()
        return self._file

    @cached_property
    def description(self) -> RunDescription:
        """What its manifest says, which is nothing if the trace is unreadable."""
        try:
            manifest = read_manifest(self.store.get_trace_path(self.id))
        except NikaError:
            manifest = RunStarted()
        inputs, models = manifest.provided_inputs, list_models(manifest)
        inputs_text = build_excerpt(inputs, _MAX_SEARCHED_INPUT_CHARACTERS, indent=0)["text"]
        file = self.directory.to_server_path(manifest.workflow_path)
        search_text = "\n".join((self.id, manifest.workflow_name, file, *models, inputs_text)).casefold()
        return RunDescription(models, build_line_excerpt(inputs_text) | {"json": True} if inputs else None, search_text)

    def read_summary(self) -> RunSummary:
        """Return its summary, as its trace is now."""
        summary = self.store.read_summary(self.id)
        self._file = self._file or (summary.file and self.directory.to_server_path(summary.file))
        if summary.state not in (RunStatus.RUNNING, RunStatus.UNREADABLE):
            self._final_summary = replace(summary, questions=[])
        return summary

    def may_have_questions(self) -> bool:
        """Return whether its trace mentions a question. This searches only the new bytes, and decodes none."""
        with (
            suppress(OSError, ValueError),
            open(self.store.get_trace_path(self.id), "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(_QUESTION_MARKER, max(0, self._scanned_size - len(_QUESTION_MARKER))) >= 0:
                return True
            self._scanned_size = len(data)
        return False


class RunCatalog:
    """The attempts in all `directories`. Thread-safe."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self._directories = directories
        self._entries: dict[str, RunEntry] = {}
        self._lock = Lock()
        self._read_locks = {"state": Lock(), "description": Lock()}

    def list_entries(self) -> list[RunEntry]:
        """Return an entry for every attempt, newest first. Blocks."""
        with self._lock:
            entries = [
                entry for directory in self._directories.list_directories() for entry in self._list_in(directory)
            ]
            self._entries = {entry.id: entry for entry in entries}
        return sorted(entries, key=lambda entry: entry.id, reverse=True)

    def load_entries(self, attribute: Literal["state", "description"]) -> list[RunEntry]:
        """Like `list_entries`, but each entry has already read `attribute` from its trace.

        One thread at a time reads each attribute. Several would read the same traces, and contend for the GIL.
        """
        entries = self.list_entries()
        with self._read_locks[attribute]:
            for entry in entries:
                getattr(entry, attribute)
        return entries

    def get_entry(self, run_id: str) -> RunEntry:
        """Return the entry of one attempt, or raise UsageError if there is none."""
        directory = self._directories.find_run_directory(run_id)
        directory.service.project.get_trace_path(run_id)
        return self._entries.get(run_id) or RunEntry(run_id, directory)

    def preload_entries(self) -> None:
        """Read both ends of each trace, so that the first request need not. That request reports any error."""
        with suppress(NikaError, OSError):
            self.load_entries("state")  # for the inbox
            self.load_entries("description")  # only for a search

    def _list_in(self, directory: WorkingDirectory) -> list[RunEntry]:
        store = directory.service.project.store
        entries = {run_id: self._entries.get(run_id) or RunEntry(run_id, directory) for run_id in store.list_run_ids()}
        with suppress(FileNotFoundError):
            for run_id in entries.keys() & os.listdir(f"{store.state_directory}/resumed"):
                entries[run_id].is_resumed = entries[run_id].is_resumed or bool(store.find_successor(run_id))
        return list(entries.values())
