"""The routes that read one task of a run. The handlers block, so Starlette calls them on threads."""

from collections import Counter
from collections.abc import Collection
from operator import itemgetter
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from nika.security.secrets import mask_tokens
from nika.trace import events
from nika.trace.checkpoint import ErrorRecord
from nika.trace.codec.formats import EVENT_FORMATS
from nika.trace.reducer import TaskState
from nika.trace.status import TaskStatus
from nika.trace.unit_key import ItemIndex, UnitKey
from nika.web.excerpts import build_excerpt, build_excerpt_with_tables, build_line_excerpt
from nika.web.json_api import JsonObject, PageQuery, build_json_response, parse_query
from nika.web.outputs import NO_OUTPUT, get_task_output
from nika.web.run_history import AttemptFrames, RunHistory, get_task, slice_frames
from nika.web.serializers import (
    serialize_address,
    serialize_call_input,
    serialize_child_task,
    serialize_error,
    serialize_event,
    serialize_task,
)
from nika.web.trace_index import TraceIndex

_CALL_KINDS = (EVENT_FORMATS[events.EffectStarted].kind, EVENT_FORMATS[events.ToolInvoked].kind)
_QUESTION_KINDS = (EVENT_FORMATS[events.QuestionOpened].kind, EVENT_FORMATS[events.QuestionAnswered].kind)
_ITERATION_KINDS = (EVENT_FORMATS[events.IterationEnded].kind,)


class _TaskQuery(PageQuery, frozen=True, kw_only=True):
    task: str
    item: Annotated[int, Meta(ge=0)] | None = None


class _EventsQuery(_TaskQuery, frozen=True, kw_only=True):
    kinds: str = ""
    all_attempts: bool = False
    tail: bool = False


class _ItemsQuery(PageQuery, frozen=True, kw_only=True):
    task: str
    status: str | None = None
    failed: bool = False


class TaskRoutes:
    """The handlers under `GET /runs/ID` that take a `task`."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history

    def get_task(self, request: Request) -> Response:
        """Handle `GET /runs/ID/task`: a task or one of its items, with a page of its child workflow's tasks."""
        query, run_id = parse_query(request, _TaskQuery), request.path_params["run"]
        with self._history.open_index(run_id) as index:
            task = get_task(index.state, query.task, query.item)
            details = _serialize_task_details(index, task, query)
        if query.item is None and task.items:  # a fan-out has no single input
            return build_json_response(details | {"input": None, "question": None})
        calls = {"input": self._load_first_input(run_id, query), "question": self._load_question(run_id, query)}
        return build_json_response(details | calls)

    def list_items(self, request: Request) -> Response:
        """Handle `GET /runs/ID/items`."""
        query = parse_query(request, _ItemsQuery)
        with self._history.open_index(request.path_params["run"]) as index:
            task = get_task(index.state, query.task)
            frames = index.frames_by_task[task.name]
            statuses = [_get_item_status(index, task, item_index) for item_index in range(task.items or 0)]
            failures = {failure["index"]: failure for failure in task.failures}

            def serialize_item(item_index: int) -> JsonObject:
                output = get_task_output(task, item_index)
                return {
                    "item": item_index,
                    "value": frames.get_item_value(item_index),
                    "status": statuses[item_index],
                    "output": None if output is NO_OUTPUT else build_line_excerpt(output),
                    "error": serialize_error(failures.get(item_index)),
                }

            candidates = sorted(failures) if query.failed else range(len(statuses))
            matches = [item_index for item_index in candidates if query.status in (None, statuses[item_index])]
            page = query.serialize_page("items", matches, serialize_item)
            return build_json_response(page | {"counts": Counter(statuses)})

    def list_iterations(self, request: Request) -> Response:
        """Handle `GET /runs/ID/iterations`: the ended iterations of a task's loop, or of one item's."""
        query = parse_query(request, _TaskQuery)
        frames = self._find_frames(request.path_params["run"], query, _ITERATION_KINDS)
        entries = self._history.load_entries(frames._replace(frame_numbers=query.select_page(frames.frame_numbers)))
        iterations = [
            _serialize_iteration(number, entry.event)
            for number, entry in entries
            if isinstance(entry.event, events.IterationEnded)
        ]
        return build_json_response({"iterations": iterations, "total": len(frames.frame_numbers)})

    def list_events(self, request: Request) -> Response:
        """Handle `GET /runs/ID/events`. With `tail`, the page ends at the latest event."""
        query, run_id = parse_query(request, _EventsQuery), request.path_params["run"]
        kinds = {kind for kind in query.kinds.split(",") if kind}
        if query.all_attempts:
            attempts = self._history.find_frames(run_id, query.task, query.item, kinds)
        else:
            attempts = [self._find_frames(run_id, query, kinds)]
        total = sum(len(attempt.frame_numbers) for attempt in attempts)
        offset = max(0, total - query.limit) if query.tail else query.offset
        rows = [row for frames in slice_frames(attempts, offset, query.limit) for row in self._serialize_events(frames)]
        return build_json_response({"events": rows, "offset": offset, "total": total})

    def _find_frames(self, run_id: str, query: _TaskQuery, kinds: Collection[str]) -> AttemptFrames:
        with self._history.open_index(run_id) as index:
            task = get_task(index.state, query.task, query.item)
            return AttemptFrames(run_id, index.frames_by_task[task.name].find_frame_numbers(query.item, kinds))

    def _serialize_events(self, frames: AttemptFrames) -> list[JsonObject]:
        with self._history.open_index(frames.run_id) as index:
            return [
                serialize_event(number, entry, index.state.started_ns) | {"run": frames.run_id}
                for number, entry in index.load_entries(frames.frame_numbers)
            ]

    def _load_first_input(self, run_id: str, query: _TaskQuery) -> JsonObject | None:
        """Return the input of the unit's earliest call, from the latest attempt that made that call."""
        candidates = []
        for attempt_id, frame_numbers in reversed(
            self._history.find_frames(run_id, query.task, query.item, _CALL_KINDS)
        ):
            for number, entry in self._history.load_entries(AttemptFrames(attempt_id, frame_numbers[:1])):
                event, excerpt = entry.event, serialize_call_input(entry.event)
                if excerpt and isinstance(event, events.EffectStarted | events.ToolInvoked):
                    position = (event.unit.iteration or 0, event.step or 0)
                    candidates.append((position, excerpt | {"run": attempt_id, "frame": number}))
        return min(candidates, key=itemgetter(0))[1] if candidates else None

    def _load_question(self, run_id: str, query: _TaskQuery) -> JsonObject | None:
        """Return the unit's latest question, in full, with its answer if it has one."""
        attempts = self._history.find_frames(run_id, query.task, query.item, _QUESTION_KINDS)
        total = sum(len(attempt.frame_numbers) for attempt in attempts)
        question: JsonObject | None = None
        for frames in slice_frames(attempts, total - 2, 2):
            for _, entry in self._history.load_entries(frames):
                match entry.event:
                    case events.QuestionOpened(arguments=arguments):
                        question = {"message": mask_tokens(arguments.get("message", "")), "answer": None, "by": None}
                    case events.QuestionAnswered(value=value, answered_by=answered_by) if question:
                        question |= {"answer": build_excerpt(value, None), "by": mask_tokens(answered_by)}
        return question


def _serialize_task_details(index: TraceIndex, task: TaskState, query: _TaskQuery) -> JsonObject:
    state, item_index, address = index.state, query.item, UnitKey.parse(task.name)
    if item_index is not None:
        address = address.join(ItemIndex(item_index))
    output = get_task_output(task, item_index)
    details = {
        "item_status": None if item_index is None else _get_item_status(index, task, item_index),
        "item_value": index.find_item_value(address),
        "blocked_by": task.blocked_by,
        "total_spend": asdict(index.get_total_spend(task.name)),
        "output": None if output is NO_OUTPUT else build_excerpt_with_tables(output),
        "error": serialize_error(_find_error(task, item_index)),
    }
    children = query.serialize_page(
        "children",
        list(index.tasks_by_caller.get(address, ())),
        lambda name: serialize_child_task(state.tasks[name], state.started_ns),
    )
    return serialize_task(task, state.started_ns) | serialize_address(address) | details | children


def _serialize_iteration(frame_number: int, event: events.IterationEnded) -> JsonObject:
    has_output = event.status is TaskStatus.SUCCESS
    return {
        "frame": frame_number,
        "item": event.unit.item_index,
        "iteration": event.unit.iteration,
        "status": event.status,
        "reused": has_output and event.is_cached,
        "output": build_line_excerpt(event.output) if has_output else None,
        "error": serialize_error(event.error),
    }


def _get_item_status(index: TraceIndex, task: TaskState, item_index: int) -> TaskStatus:
    status = index.frames_by_task[task.name].item_statuses.get(item_index, TaskStatus.PENDING)
    is_interrupted = status is TaskStatus.RUNNING and task.status is not TaskStatus.RUNNING
    return TaskStatus.INTERRUPTED if is_interrupted else status


def _find_error(task: TaskState, item_index: int | None) -> ErrorRecord | None:
    if item_index is None:
        return task.error
    return next((failure for failure in task.failures if failure["index"] == item_index), None)
