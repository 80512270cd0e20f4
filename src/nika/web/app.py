"""The ASGI application: its routes and its error handling."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Thread

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from nika.application.maintenance import run_maintenance
from nika.application.service import WorkflowService
from nika.application.triggers.server import TriggerServer
from nika.catalog.version import VERSION
from nika.errors import NikaError, build_internal_error
from nika.web.access import HOOKS_PATH, AccessMiddleware, AccessPolicy
from nika.web.change_routes import ChangeRoutes
from nika.web.evaluation_routes import EvaluationRoutes
from nika.web.file_routes import FileRoutes
from nika.web.json_api import build_error_response, build_json_response
from nika.web.response_routes import ResponseRoutes
from nika.web.run_catalog import RunCatalog
from nika.web.run_detail_routes import RunDetailRoutes
from nika.web.run_history import RunHistory
from nika.web.run_list_routes import RunListRoutes
from nika.web.run_routes import RunRoutes
from nika.web.spend_routes import SpendRoutes
from nika.web.task_routes import TaskRoutes
from nika.web.trigger_routes import TriggerRoutes
from nika.web.value_routes import ValueRoutes
from nika.web.workflow_routes import WorkflowRoutes
from nika.web.working_directories import WorkingDirectories

_HANDLED_EXCEPTIONS = (NikaError, HTTPException, ClientDisconnect, OSError, Exception)


def create_app(service: WorkflowService, triggers: TriggerServer, policy: AccessPolicy) -> ASGIApp:
    """Return the application, which serves `/api`, `/hooks` and the page. Shutdown closes `service`."""
    directories = WorkingDirectories(service)
    catalog = RunCatalog(directories)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        Thread(target=catalog.preload_entries, daemon=True).start()  # shutdown does not wait for it
        maintenance = asyncio.create_task(run_maintenance(service.project))
        async with triggers.serve_triggers():
            yield
            maintenance.cancel()
            await directories.aclose()

    page = StaticFiles(directory=os.path.join(os.path.dirname(__file__), "page"), html=True)
    trigger_routes = TriggerRoutes(triggers)
    hook_route = Route("/{name}", trigger_routes.receive_webhook, methods=["POST"])
    app = Starlette(
        routes=[
            Mount(HOOKS_PATH, Router([hook_route], redirect_slashes=False)),  # no path below it reaches the page
            Mount("/api", Router(_create_api_routes(directories, catalog, trigger_routes), redirect_slashes=False)),
            Mount("/", page),
        ],
        exception_handlers=dict.fromkeys(_HANDLED_EXCEPTIONS, _handle_exception),
        lifespan=lifespan,
    )
    return AccessMiddleware(app, policy)


def _create_api_routes(directories: WorkingDirectories, catalog: RunCatalog, triggers: TriggerRoutes) -> list[Route]:
    service, history = directories.root.service, RunHistory(directories)
    runs, workflows, responses = RunRoutes(directories), WorkflowRoutes(history), ResponseRoutes(directories)
    run_list, run_detail = RunListRoutes(history, catalog), RunDetailRoutes(history)
    tasks, values = TaskRoutes(history), ValueRoutes(history)
    changes, files = ChangeRoutes(directories), FileRoutes(directories)
    evaluations = EvaluationRoutes(service.project.root)

    async def get_server_info(request: Request) -> Response:
        name = os.fsencode(os.path.basename(service.project.root)).decode(errors="replace")
        return build_json_response({"project": name, "version": VERSION, "live_runs": directories.background_run_count})

    return [
        Route("/runs", runs.start_run, methods=["POST"]),
        Route("/runs", run_list.list_runs),
        Route("/runs/{run}", run_detail.get_run),
        Route("/runs/{run}/summary", run_list.get_summary),
        Route("/runs/{run}/progress", run_detail.get_progress),
        Route("/runs/{run}/outline", run_detail.get_outline),
        Route("/runs/{run}/options", run_detail.get_start_options),
        Route("/runs/{run}/impact", workflows.get_task_impact),
        Route("/runs/{run}/plan", workflows.get_run_plan),
        Route("/runs/{run}/output", values.get_output),
        Route("/runs/{run}/text", values.get_text),
        Route("/runs/{run}/table", values.get_table),
        Route("/runs/{run}/questions", run_detail.list_questions),
        Route("/runs/{run}/task", tasks.get_task),
        Route("/runs/{run}/items", tasks.list_items),
        Route("/runs/{run}/iterations", tasks.list_iterations),
        Route("/runs/{run}/events", tasks.list_events),
        Route("/runs/{run}/responses", responses.list_responses),
        Route("/runs/{run}/stream", responses.stream_responses),
        Route("/runs/{run}/files", files.list_files),
        Route("/runs/{run}/file", files.get_file),
        Route("/runs/{run}/changes", changes.list_changes),
        Route("/runs/{run}/diff", changes.get_diff),
        Route("/runs/{run}/undo", changes.undo_changes, methods=["POST"]),
        Route("/runs/{run}/resume", runs.resume_run, methods=["POST"]),
        Route("/runs/{run}/control", runs.control_run, methods=["POST"]),
        Route("/run-files", run_list.list_run_files),
        Route("/inbox", run_list.list_inbox),
        Route("/workflows", workflows.list_workflows),
        Route("/workflows/{file:path}", workflows.get_workflow),
        Route("/triggers", triggers.list_triggers),
        Route("/triggers/{name}/deliveries", triggers.list_deliveries),
        Route("/triggers/{name}/fire", triggers.fire_trigger, methods=["POST"]),
        Route("/triggers/{name}/retry", triggers.retry_refused, methods=["POST"]),
        Route("/spend", SpendRoutes(history, catalog).get_spend),
        Route("/evaluations", evaluations.list_evaluations),
        Route("/evaluations/{evaluation}", evaluations.get_evaluation),
        Route("/evaluations/{evaluation}/cases", evaluations.list_cases),
        Route("/evaluations/{evaluation}/changes", evaluations.list_changes),
        Route("/server", get_server_info),
    ]


async def _handle_exception(request: Request, error: Exception) -> Response:
    match error:
        case NikaError():
            return build_error_response(error)
        case HTTPException():
            message = f"{error.detail}: {request.method} {request.scope['path']}."
            return build_error_response(NikaError("NIKA-WEB-003", message), error.status_code)
        case ClientDisconnect():
            return Response(status_code=400)
        case OSError():
            return build_error_response(NikaError("NIKA-USAGE-002", f"{error}."), 500)
    return build_error_response(build_internal_error(error))
