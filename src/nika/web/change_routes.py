"""The routes that show and undo a run's file changes."""

from collections import Counter

from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from nika.application.file_changes import RunChanges
from nika.changes.patch import DiffFormatter
from nika.changes.records import Change
from nika.changes.results import UndoStatus
from nika.errors import UsageError
from nika.web.excerpts import build_excerpt
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_body, parse_query
from nika.web.working_directories import WorkingDirectories

_UNBLOCKED = (UndoStatus.RESTORABLE, UndoStatus.RESTORED)


class _ChangeQuery(PageQuery, frozen=True, kw_only=True):
    path: str | None = None
    search: str = ""
    blocked: bool = False
    diffs: bool = False
    undo: bool = False


class _DiffQuery(Query, frozen=True, kw_only=True):
    path: str | None = None


class _UndoBody(Struct, frozen=True, forbid_unknown_fields=True):
    paths: list[str] = []
    force: bool = False


class ChangeRoutes:
    """The handlers. Those that block are not coroutines, so Starlette calls them on threads."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self._directories = directories

    def list_changes(self, request: Request) -> Response:
        """Handle `GET /runs/ID/changes`: one page of the changed files."""
        query, run_changes = parse_query(request, _ChangeQuery), self._get_changes(request)
        formatter = run_changes.create_formatter()
        needs_statuses = query.undo or query.blocked
        rows = run_changes.list_undo_statuses() if needs_statuses else [(change, None) for change in formatter.changes]
        rows_at_path = [(change, status) for change, status in rows if query.path in (None, change.path)]
        matches = [
            (change, status)
            for change, status in rows_at_path
            if query.search.casefold() in change.path.casefold() and not (query.blocked and status in _UNBLOCKED)
        ]
        page = query.serialize_page("files", matches, lambda row: _serialize_change(formatter, *row, query))
        if query.undo:
            page["undo_counts"] = Counter(status for _, status in rows_at_path)
            page["running"] = run_changes.find_live_attempt() is not None
        return build_json_response(page)

    def get_diff(self, request: Request) -> Response:
        """Handle `GET /runs/ID/diff`: the unified diff of the whole run, or of the file `path`."""
        path, formatter = parse_query(request, _DiffQuery).path, self._get_changes(request).create_formatter()
        changes = [change for change in formatter.changes if path in (None, change.path)]
        if path is not None and not changes:
            raise UsageError("NIKA-WORKSPACE-002", f"the run did not change {path!r}.")
        return build_json_response({"diff": "".join(formatter.format_change(change).diff for change in changes)})

    async def undo_changes(self, request: Request) -> Response:
        """Handle `POST /runs/ID/undo`."""
        body = await parse_body(request, _UndoBody)
        changes = await run_in_threadpool(self._get_changes, request)
        return build_json_response(await run_in_threadpool(changes.undo_changes, body.paths, force=body.force))

    def _get_changes(self, request: Request) -> RunChanges:
        run_id = request.path_params["run"]
        service = self._directories.get_run_service(run_id)
        return service.get_changes(service.project.get_trace_path(run_id))


def _serialize_change(
    formatter: DiffFormatter, change: Change, status: UndoStatus | None, query: _ChangeQuery
) -> JsonObject:
    file = formatter.format_change(change)
    row = file.to_summary()
    if query.diffs:
        row["diff"] = build_excerpt(file.diff)
    if query.undo:
        row["undo_status"] = status
    return row
