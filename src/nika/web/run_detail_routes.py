"""The routes that read one run from its trace. The handlers block, so Starlette calls them on threads."""

import time
from functools import partial
from heapq import nsmallest
from itertools import islice
from operator import itemgetter

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from nika.application.result import serialize_wait
from nika.language.values import to_json
from nika.security.sandbox import UNCONFINED_BACKEND_NAME
from nika.security.secrets import mask_tokens
from nika.trace.checkpoint import Question
from nika.trace.reader import read_manifest
from nika.trace.reducer import MAX_LISTED_FAILURES, TaskState
from nika.trace.status import RunStatus, WaitReason
from nika.trace.store import TraceStore
from nika.trace.unit_key import ROOT_KEY, UnitKey
from nika.web.excerpts import build_excerpt_with_tables
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_query
from nika.web.open_questions import get_open_questions
from nika.web.outputs import NO_OUTPUT, get_run_outputs
from nika.web.run_catalog import list_models
from nika.web.run_history import RunHistory
from nika.web.serializers import (
    MAX_INLINE_ROWS,
    serialize_error,
    serialize_open_question,
    serialize_summary,
    serialize_task,
)
from nika.web.task_outline import read_task_outline
from nika.web.trace_index import TraceIndex

_INDEXING_SECONDS = 0.1  # for each request
_OUTLINE_FIELDS = ("name", "note", "status", "reused", "started_ms", "ended_ms", "duration_ms", "items")


class _RunQuery(Query, frozen=True, kw_only=True):
    since: int = 0


class RunDetailRoutes:
    """The handlers under `GET /runs/ID` that are about the whole run."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._directories = history.directories

    def get_run(self, request: Request) -> Response:
        """Handle `GET /runs/ID`. With `since`, a live run lists only the tasks that have a later frame."""
        since, run_id = parse_query(request, _RunQuery).since, request.path_params["run"]
        directory = self._directories.find_run_directory(run_id)
        store = directory.service.project.store
        with self._history.open_index(run_id) as index:
            state = index.state
            is_running = state.status is RunStatus.RUNNING
            task_names = list(index.tasks_by_caller[ROOT_KEY])
            if is_running and since:
                task_names = [name for name in task_names if index.frames_by_task[name].last_frame_number > since]
            questions, is_answerable = get_open_questions(directory.service, run_id, state)
            failed_tasks = () if is_running else (task for task in state.tasks.values() if task.failures)
            details = {
                "frames": index.reader.line_count,
                "head": index.reader.head,
                "latest_attempt": _find_latest_attempt(store, run_id),
                "open_questions": len(questions),
                "questions": [_serialize_question(index, question) for question in questions[:MAX_INLINE_ROWS]],
                "answerable": is_answerable,
                "asked_to": index.pending_directive if is_running else None,
                "tasks": [serialize_task(state.tasks[name], state.started_ns) for name in task_names],
                "failed_items": [_serialize_failures(index, task) for task in islice(failed_tasks, MAX_INLINE_ROWS)],
            }
            summary = serialize_summary(store.read_summary(run_id), directory)
            return build_json_response(summary | _serialize_state(index) | details)

    def get_progress(self, request: Request) -> Response:
        """Handle `GET /runs/ID/progress`: index the run's traces for a moment, and return the fraction that is done."""
        parse_query(request, Query)
        fraction = self._history.index_attempts(request.path_params["run"], _INDEXING_SECONDS)
        return build_json_response({"indexed": fraction})

    def get_outline(self, request: Request) -> Response:
        """Handle `GET /runs/ID/outline`: the top-level tasks, without waiting for the index or checking the chain."""
        parse_query(request, Query)
        run_id = request.path_params["run"]
        project = self._directories.get_run_service(run_id).project
        project.get_trace_path(run_id)  # raises for an unknown run
        summary = project.store.read_summary(run_id)
        tasks = (serialize_task(task, summary.started_ns) for task in read_task_outline(summary))
        return build_json_response({"tasks": [{name: task[name] for name in _OUTLINE_FIELDS} for task in tasks]})

    def list_questions(self, request: Request) -> Response:
        """Handle `GET /runs/ID/questions`."""
        query, run_id = parse_query(request, PageQuery), request.path_params["run"]
        with self._history.open_index(run_id) as index:
            questions = get_open_questions(self._directories.get_run_service(run_id), run_id, index.state).questions
            return build_json_response(
                query.serialize_page("questions", questions, partial(_serialize_question, index))
            )

    def get_start_options(self, request: Request) -> Response:
        """Handle `GET /runs/ID/options`: the body of a `POST /runs` that starts the run again, but for its secrets."""
        parse_query(request, Query)
        run_id = request.path_params["run"]
        directory = self._directories.find_run_directory(run_id)
        manifest = read_manifest(directory.service.project.get_trace_path(run_id))
        variables = {
            name: value if isinstance(value, str) else to_json(value).decode()
            for name, value in manifest.provided_inputs.items()
            if mask_tokens(value) == value
        }
        options = {"variables": variables, "model": manifest.model, "max_cost_usd": manifest.max_cost_usd}
        location = {"file": directory.to_server_path(manifest.workflow_path), "cwd": directory.name}
        return build_json_response(location | options)


def _find_latest_attempt(store: TraceStore, run_id: str) -> str:
    run_ids = [run_id]
    while (successor := store.find_successor(run_ids[-1])) and successor not in run_ids:
        run_ids.append(successor)
    return run_ids[-1]


def _serialize_question(index: TraceIndex, question: Question) -> JsonObject:
    return serialize_open_question(question) | {"item_value": index.find_item_value(UnitKey.parse(question.task))}


def _serialize_failures(index: TraceIndex, task: TaskState) -> JsonObject:
    frames = index.frames_by_task[task.name]
    items = [
        {"item": failure["index"], "value": frames.get_item_value(failure["index"]), "error": serialize_error(failure)}
        for failure in nsmallest(MAX_LISTED_FAILURES, task.failures, key=itemgetter("index"))
    ]
    return {"task": task.name, "count": len(task.failures), "total": task.items, "items": items}


def _serialize_state(index: TraceIndex) -> JsonObject:
    state = index.state
    manifest, ending, outputs = state.manifest, state.ending, get_run_outputs(state)
    uses_wall_clock = state.status is RunStatus.RUNNING and not manifest.has_virtual_clock
    now_ns = time.time_ns() if uses_wall_clock else state.latest_ns
    waits = [wait for wait in ending.waits if wait.reason is not WaitReason.QUESTION] if ending else []
    return {
        "state": state.status,
        "duration_ms": (now_ns - state.started_ns) // 1_000_000,
        "spend": asdict(state.total_spend),
        "max_cost_usd": manifest.max_cost_usd,
        "sandbox_off": manifest.sandbox == UNCONFINED_BACKEND_NAME,
        "models": list_models(manifest),
        "retained_models": manifest.retained_models or {},
        "inputs": build_excerpt_with_tables(manifest.provided_inputs) if manifest.provided_inputs else None,
        "outputs": None if outputs is NO_OUTPUT else build_excerpt_with_tables(outputs),
        "error": ending and serialize_error(ending.error),
        "failed_task": ending and ending.failed_task,
        "reason": ending and mask_tokens(ending.reason),
        "waits": [
            serialize_wait(wait) | {"item_value": index.find_item_value(UnitKey.parse(wait.task))}
            for wait in waits[:MAX_INLINE_ROWS]
        ],
        "open_waits": len(waits),
        "skips": [str(address) for address in state.checkpoint.skips],
        "holds": [str(address) for address in state.checkpoint.breakpoints],
    }
