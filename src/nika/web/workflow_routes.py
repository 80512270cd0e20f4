"""The routes that audit workflow files. The handlers block, so Starlette calls them on threads."""

import os
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from nika.application.task_impact import compute_task_impact
from nika.application.workflow_metadata import build_inputs_schema, get_description
from nika.audit.graph_document import build_graph_document
from nika.audit.report import Report
from nika.audit.summary import build_summary_lines
from nika.errors import NikaError, UsageError
from nika.trace.events import RunStarted
from nika.trace.reader import read_manifest
from nika.trace.unit_key import UnitKey
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_query
from nika.web.run_history import RunHistory
from nika.web.working_directories import list_choices


class _SearchQuery(PageQuery, frozen=True, kw_only=True):
    search: str = ""


class _ImpactQuery(Query, frozen=True, kw_only=True):
    task: str


class WorkflowRoutes:
    """The handlers for workflows, and for what only its workflow's file says of a run."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._directories = history.directories
        self._service = history.directories.root.service
        self._project = self._service.project

    def list_workflows(self, request: Request) -> Response:
        """Handle `GET /workflows`. Only the workflows on the requested page are audited."""
        query = parse_query(request, _SearchQuery)
        paths = [path for path in self._directories.list_workflows() if query.search.casefold() in path.casefold()]
        return build_json_response(query.serialize_page("workflows", paths, self._summarize_file))

    def get_workflow(self, request: Request) -> Response:
        """Handle `GET /workflows/FILE`."""
        parse_query(request, Query)
        path = self._project.resolve_workflow_path(request.path_params["file"])
        report = self._service.check_workflow(path)
        details = {
            "audit": report.to_json(),
            "concerns": build_summary_lines(report),
            "graph": build_graph_document(report) if report.valid else None,
            "inputs": build_inputs_schema(report.workflow) if report.workflow else None,
            "needs_model": bool(report.tasks_without_model),
            "source": report.sources.get("", ""),
            "directories": [
                {"cwd": name, "path": _format_path(os.path.join(self._project.root, name))}
                for name in list_choices(path)
            ],
            "suggested_cwd": self._directories.suggest_directory(path, report),
        }
        return build_json_response(_summarize_report(path, report) | details)

    def get_run_plan(self, request: Request) -> Response:
        """Handle `GET /runs/ID/plan`. A trace has no graph or budget, so they come from the file as it is now."""
        parse_query(request, Query)
        manifest, report = self._check_run_workflow(request.path_params["run"])
        workflow = report.workflow
        if workflow is None:
            return build_json_response({"source": "gone", "graph": None, "budget": None})
        is_unchanged = workflow.sha256 == manifest.workflow_sha256
        return build_json_response(
            {
                "source": "same" if is_unchanged else "changed",
                "graph": build_graph_document(report) if report.valid else None,
                "budget": workflow.fence.budget if is_unchanged else None,
            }
        )

    def get_task_impact(self, request: Request) -> Response:
        """Handle `GET /runs/ID/impact`: what a skip of a task, or a restart from it, would do to the others."""
        query, run_id = parse_query(request, _ImpactQuery), request.path_params["run"]
        workflow = self._check_run_workflow(run_id)[1].workflow
        if workflow is None:
            raise UsageError("NIKA-WORKSPACE-002", "the run's workflow file is missing or invalid.")
        try:
            address = UnitKey.parse(query.task)
        except ValueError as error:
            raise UsageError("NIKA-WEB-003", f"`task` is invalid: {error}.") from None
        with self._history.open_index(run_id) as index:
            return build_json_response(compute_task_impact(workflow, address, index.state.checkpoint.skips))

    def _check_run_workflow(self, run_id: str) -> tuple[RunStarted, Report]:
        """Return a run's manifest and the audit of its file, which is empty if that no longer holds its workflow."""
        service = self._directories.get_run_service(run_id)
        manifest = read_manifest(service.project.get_trace_path(run_id))
        with suppress(NikaError):
            report = service.check_workflow(service.project.resolve_path(manifest.workflow_path), manifest=manifest)
            if report.workflow and report.workflow.name == manifest.workflow_name:
                return manifest, report
        return manifest, Report(path="", errors=[])

    def _summarize_file(self, path: str) -> JsonObject:
        try:
            return _summarize_report(path, self._service.check_workflow(self._project.resolve_workflow_path(path)))
        except NikaError as error:
            if error.code != "NIKA-USAGE-002":  # one unreadable file does not fail the whole list
                raise
            empty_report = Report(path=path, errors=[])
            return _summarize_report(path, empty_report) | {"valid": False, "description": error.message}


def _format_path(path: str) -> str:
    return os.fsencode(os.path.normpath(path)).decode(errors="replace")


def _summarize_report(path: str, report: Report) -> JsonObject:
    workflow = report.workflow
    return {
        "file": path,
        "name": workflow.name if workflow else "",
        "description": get_description(workflow) if workflow else "",
        "tasks": len(workflow.tasks) if workflow else 0,
        "valid": report.valid,
        "errors": len(report.distinct_errors),
        "hints": len(report.hints),
        "models": report.models,
        "ceiling_usd": report.cost.ceiling_usd,
    }
