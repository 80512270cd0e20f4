"""The routes for the files that a run wrote. The handlers block, so Starlette calls them on threads."""

import os

from starlette.requests import Request
from starlette.responses import FileResponse, Response

from nika.application.service import WorkflowService
from nika.changes.records import Change, is_file
from nika.errors import UsageError
from nika.language.protected_paths import get_protection
from nika.web.json_api import PageQuery, Query, build_json_response, parse_query
from nika.web.working_directories import WorkingDirectories


class _FileQuery(Query, frozen=True, kw_only=True):
    path: str


class FileRoutes:
    """The handlers. Paths are relative to the run's working directory."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self._directories = directories

    def list_files(self, request: Request) -> Response:
        """Handle `GET /runs/ID/files`: the paths of the files that the run created or modified."""
        query, run_id = parse_query(request, PageQuery), request.path_params["run"]
        changes = _list_written_files(self._directories.get_run_service(run_id), run_id)
        return build_json_response(query.serialize_page("files", changes, lambda change: change.path))

    def get_file(self, request: Request) -> Response:
        """Handle `GET /runs/ID/file`: the current content of one of those files, as a download."""
        path, run_id = parse_query(request, _FileQuery).path, request.path_params["run"]
        service = self._directories.get_run_service(run_id)
        change = next((change for change in _list_written_files(service, run_id) if change.path == path), None)
        if change is None:
            raise UsageError("NIKA-WORKSPACE-002", f"the run did not write `{path}`.")
        real_path = os.path.join(service.project.root, service.project.resolve_path(path))
        if (change.after and change.after.masked_digest) or get_protection("read", real_path):
            raise UsageError("NIKA-WORKSPACE-001", f"`{path}` may hold a secret, so the server does not send it.")
        if not os.path.isfile(real_path):
            raise UsageError("NIKA-WORKSPACE-002", f"`{path}` no longer exists.")
        return FileResponse(real_path, media_type="application/octet-stream", filename=os.path.basename(path))


def _list_written_files(service: WorkflowService, run_id: str) -> list[Change]:
    changes = service.get_changes(service.project.get_trace_path(run_id)).create_formatter().changes
    return [change for change in changes if is_file(change.after)]
