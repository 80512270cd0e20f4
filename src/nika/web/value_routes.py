"""The routes that return in full what other routes return an excerpt of. The handlers block."""

from typing import Annotated, Any

from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response

from nika.errors import UsageError
from nika.security.secrets import mask_tokens
from nika.web.excerpts import build_excerpt, build_table, find_record_lists
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_query
from nika.web.outputs import NO_OUTPUT, get_run_outputs, get_task_output
from nika.web.run_history import RunHistory, get_task
from nika.web.serializers import serialize_event


class _OutputQuery(Query, frozen=True, kw_only=True):
    task: str | None = None
    item: Annotated[int, Meta(ge=0)] | None = None


class _ValueQuery(PageQuery, frozen=True, kw_only=True):
    task: str | None = None
    item: Annotated[int, Meta(ge=0)] | None = None
    inputs: bool = False


class _TextQuery(_ValueQuery, frozen=True, kw_only=True):
    frame: Annotated[int, Meta(ge=1)] | None = None
    field: str = "value"
    call: Annotated[int, Meta(ge=0)] | None = None


class _TableQuery(_ValueQuery, frozen=True, kw_only=True):
    name: str = ""


class ValueRoutes:
    """The handlers for whole values."""

    def __init__(self, history: RunHistory) -> None:
        self._history = history

    def get_output(self, request: Request) -> Response:
        """Handle `GET /runs/ID/output`: the complete output of the run, a task or an item."""
        query = parse_query(request, _OutputQuery)
        return build_json_response(
            mask_tokens(self._load_value(request, _ValueQuery(task=query.task, item=query.item)))
        )

    def get_text(self, request: Request) -> Response:
        """Handle `GET /runs/ID/text`: the whole text of an output, the inputs or an event's field."""
        query = parse_query(request, _TextQuery)
        if query.frame is None:
            return build_json_response(build_excerpt(self._load_value(request, query), None))
        event = self._load_event(request, query.frame)
        if query.call is None:
            excerpt = event.get(query.field)
        else:
            excerpt = next((call["args"] for call in event.get("calls", [])[query.call :]), None)
        if not isinstance(excerpt, dict) or "text" not in excerpt:
            raise UsageError("NIKA-WORKSPACE-002", f"frame {query.frame} has no such value.")
        return build_json_response(excerpt)

    def get_table(self, request: Request) -> Response:
        """Handle `GET /runs/ID/table`: a page of a list of records in an output or the inputs."""
        query = parse_query(request, _TableQuery)
        records = find_record_lists(self._load_value(request, query)).get(query.name)
        if records is None:
            raise UsageError("NIKA-WORKSPACE-002", f"that value has no list of records named `{query.name}`.")
        return build_json_response(build_table(records, query.offset, query.limit))

    def _load_value(self, request: Request, query: _ValueQuery) -> Any:
        with self._history.open_index(request.path_params["run"]) as index:
            if query.inputs:
                value = index.state.manifest.provided_inputs
            elif query.task is None:
                value = get_run_outputs(index.state)
            else:
                value = get_task_output(get_task(index.state, query.task, query.item), query.item)
        if value is NO_OUTPUT:
            raise UsageError("NIKA-WORKSPACE-002", "there is no output: only a successful run or task has one.")
        return value

    def _load_event(self, request: Request, frame_number: int) -> JsonObject:
        with self._history.open_index(request.path_params["run"]) as index:
            if frame_number > index.reader.line_count:
                raise UsageError("NIKA-WORKSPACE-002", f"this run has no frame {frame_number}.")
            ((_, entry),) = index.load_entries([frame_number])
            return serialize_event(frame_number, entry, index.state.started_ns, max_characters=None)
