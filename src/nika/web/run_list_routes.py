"""The routes that list runs. The handlers block, so Starlette calls them on threads."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from nika.errors import NikaError
from nika.trace.status import RunStatus
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_query
from nika.web.open_questions import OpenQuestions, get_open_questions
from nika.web.run_catalog import RunCatalog, RunEntry
from nika.web.run_history import RunHistory
from nika.web.serializers import serialize_first_questions, serialize_summary

_MAX_LISTED_FILES = 500
_NO_QUESTIONS = OpenQuestions([], is_answerable=False)


class _RunFilterQuery(PageQuery, frozen=True, kw_only=True):
    state: RunStatus | None = None
    file: str | None = None
    search: str = ""
    latest: bool = False


class RunListRoutes:
    """The handlers for the run list and the inbox."""

    def __init__(self, history: RunHistory, catalog: RunCatalog) -> None:
        self._history = history
        self._directories = history.directories
        self._catalog = catalog

    def list_runs(self, request: Request) -> Response:
        """Handle `GET /runs`, newest first."""
        query = parse_query(request, _RunFilterQuery)
        file, words = query.file and self._directories.root.to_server_path(query.file), query.search.casefold().split()
        entries = [
            entry
            for entry in self._load_candidates(query)
            if not (query.latest and entry.is_resumed)
            and (not query.state or entry.state is query.state)
            and (not file or entry.file == file)
            and all(word in entry.description.search_text for word in words)
        ]
        return build_json_response(query.serialize_page("runs", entries, _serialize_run))

    def list_run_files(self, request: Request) -> Response:
        """Handle `GET /run-files`: the workflow files that have runs, most recently run first."""
        parse_query(request, Query)
        entries = self._catalog.load_entries("state")
        files = [file for file in dict.fromkeys(entry.file for entry in entries) if file]
        return build_json_response({"files": files[:_MAX_LISTED_FILES]})

    def get_summary(self, request: Request) -> Response:
        """Handle `GET /runs/ID/summary`: the run's row of the list, and whether the inbox has it."""
        parse_query(request, Query)
        entry = self._catalog.get_entry(request.path_params["run"])
        row = _serialize_run(entry)
        return build_json_response(row | {"in_inbox": not row["resumed_by"] and self._needs_person(entry)})

    def list_inbox(self, request: Request) -> Response:
        """Handle `GET /inbox`, oldest first."""
        query = parse_query(request, PageQuery)
        entries = list(filter(self._needs_person, reversed(self._catalog.load_entries("state"))))
        return build_json_response(query.serialize_page("runs", entries, self._serialize_waiting_run))

    def _load_candidates(self, query: _RunFilterQuery) -> list[RunEntry]:
        if query.search:
            return self._catalog.load_entries("description")
        return self._catalog.load_entries("state") if query.state or query.file else self._catalog.list_entries()

    def _needs_person(self, entry: RunEntry) -> bool:
        if entry.is_resumed:
            return False
        state = entry.state
        if state is RunStatus.RUNNING:
            return bool(self._read_questions(entry).questions)
        return state in (RunStatus.PAUSED, RunStatus.INTERRUPTED)

    def _serialize_waiting_run(self, entry: RunEntry) -> JsonObject:
        if entry.state is RunStatus.PAUSED:
            questions, is_answerable = entry.read_summary().questions, True
        else:
            questions, is_answerable = self._read_questions(entry)
        details = {
            "open_questions": len(questions),
            "questions": serialize_first_questions(questions),
            "answerable": is_answerable,
        }
        return _serialize_run(entry) | details

    def _read_questions(self, entry: RunEntry) -> OpenQuestions:
        """Only a paused run lists its questions in its last frame. One broken trace does not fail the whole list."""
        if entry.may_have_questions():
            with suppress(NikaError), self._history.open_index(entry.id) as index:
                return get_open_questions(entry.directory.service, entry.id, index.state)
        return _NO_QUESTIONS


def _serialize_run(entry: RunEntry) -> JsonObject:
    details = {"inputs": entry.description.inputs, "models": entry.description.models}
    return serialize_summary(entry.read_summary(), entry.directory) | details
