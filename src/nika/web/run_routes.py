"""The routes that start, resume and control runs."""

import os
from functools import partial
from typing import Any, Literal, cast

from msgspec import Struct
from msgspec.structs import asdict
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from nika.application.backend import RunRequest
from nika.application.idempotency import RunStarter
from nika.application.options import Options
from nika.application.service import WorkflowService
from nika.web.json_api import build_json_response, parse_body
from nika.web.working_directories import ROOT_NAME, WorkingDirectories


# Defaults are omitted from the idempotency fingerprint, so adding a field does not invalidate stored keys.
class _RunOptionsBody(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The fields have the names and meanings of `Options`."""

    inputs: dict[str, Any] = {}
    variables: dict[str, str] = {}
    model: str | None = None
    max_cost_usd: float | None = None
    skip: list[str] = []
    pause_before: list[str] = []
    by: str | None = None


class _StartBody(_RunOptionsBody, frozen=True, kw_only=True):
    file: str
    cwd: str = ROOT_NAME
    task: str | None = None


class _ResumeBody(_RunOptionsBody, frozen=True, kw_only=True):
    answers: dict[str, Any] = {}
    from_task: str | None = None
    retry_items: list[str] = []
    retry_interrupted: bool = False
    confirm_interrupted: list[str] = []
    accept_changes: bool = False


class _ControlBody(Struct, frozen=True, forbid_unknown_fields=True):
    directive: Literal["pause", "stop", "pause-before", "skip"]
    task: str | None = None
    by: str | None = None


class RunRoutes:
    """The POST handlers."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self._directories = directories

    async def start_run(self, request: Request) -> Response:
        """Handle `POST /runs`."""
        body = await parse_body(request, _StartBody)
        options = asdict(body)
        path = self._directories.root.service.project.resolve_workflow_path(options.pop("file"))
        directory = self._directories.select_directory(options.pop("cwd"), path)
        run_request = RunRequest(os.path.relpath(path, directory.name), cast("Options", options))
        start_run = partial(directory.service.submit_run, run_request)
        return await _start_once(directory.service, request, None, body, start_run)

    async def resume_run(self, request: Request) -> Response:
        """Handle `POST /runs/ID/resume`. A run resumes only once, so an answer reaches only the question it shows."""
        body, run_id = await parse_body(request, _ResumeBody), request.path_params["run"]
        service = self._directories.get_run_service(run_id)
        resume_run = service.answer_question if body.answers else service.resume_run
        return await _start_once(
            service, request, run_id, body, partial(resume_run, run_id, cast("Options", asdict(body)))
        )

    async def control_run(self, request: Request) -> Response:
        """Handle `POST /runs/ID/control`."""
        body, run_id = await parse_body(request, _ControlBody), request.path_params["run"]
        service = self._directories.get_run_service(run_id)
        trace = service.project.get_trace_path(run_id)
        await run_in_threadpool(service.control_run, trace, body.directive, body.task, by=body.by)
        return build_json_response({"accepted": body.directive})


async def _start_once(
    service: WorkflowService,
    request: Request,
    previous_run_id: str | None,
    body: _RunOptionsBody,
    start_run: RunStarter,
) -> Response:
    key = request.headers.get("idempotency-key")
    submission = await service.start_once(key, (previous_run_id, body), start_run)
    return build_json_response({"id": submission.run_id}, 201 if submission.is_new else 200)
