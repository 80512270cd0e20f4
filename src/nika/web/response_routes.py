"""The routes for the answers that models are writing. Only a run that this server executes or follows has any."""

import asyncio
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from nika.application.backend import RunHandle
from nika.language.values import to_json
from nika.trace.live_responses import TextChunk
from nika.web.json_api import Query, build_json_response, parse_query
from nika.web.serializers import MAX_INLINE_ROWS
from nika.web.working_directories import WorkingDirectories

_MAX_TAIL_CHARACTERS = 2000
_MAX_QUEUED_CHUNKS = 100_000  # a client that falls further behind is disconnected
_FLUSH_INTERVAL_SECONDS = 0.05


class _ResponsesQuery(Query, frozen=True, kw_only=True):
    task: str | None = None


class ResponseRoutes:
    """The handlers of `GET /runs/ID/responses` and `GET /runs/ID/stream`."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self._directories = directories

    async def list_responses(self, request: Request) -> Response:
        """Return the end of each answer in progress. `task` selects a task or an item, whose only answer is whole."""
        address, handle = parse_query(request, _ResponsesQuery).task, self._find_handle(request)
        responses = [
            response
            for response in (handle.responses.list_responses() if handle else ())
            if address in (None, response.unit.task_text, str(response.unit))
        ]
        start = 0 if address and len(responses) == 1 else -_MAX_TAIL_CHARACTERS
        rows = [{"task": str(response.unit), "text": response.text[start:]} for response in responses[:MAX_INLINE_ROWS]]
        return build_json_response({"responses": rows})

    async def stream_responses(self, request: Request) -> Response:
        """Send a server-sent event for each chunk of text, and an `end` event once the run is no longer active."""
        parse_query(request, Query)
        return StreamingResponse(self._iter_events(self._find_handle(request)), media_type="text/event-stream")

    def _find_handle(self, request: Request) -> RunHandle | None:
        run_id = request.path_params["run"]
        service = self._directories.get_run_service(run_id)
        service.project.get_trace_path(run_id)  # raises for an unknown run
        return service.find_background_run(run_id)

    async def _iter_events(self, handle: RunHandle | None) -> AsyncIterator[bytes]:
        if handle:
            responses, service = handle.responses, self._directories.get_run_service(handle.id)
            chunks = [TextChunk(str(response.unit), response.text, 0) for response in responses.list_responses()]

            def queue_chunk(chunk: TextChunk) -> None:
                if len(chunks) < _MAX_QUEUED_CHUNKS:
                    chunks.append(chunk)

            responses.observers.append(queue_chunk)
            try:
                while chunks or service.find_background_run(handle.id):
                    if len(chunks) == _MAX_QUEUED_CHUNKS:
                        return
                    events = b"".join(b"event: text\ndata: %s\n\n" % to_json(chunk) for chunk in chunks)
                    chunks.clear()
                    if events:
                        yield events
                    await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
            finally:
                responses.observers.remove(queue_chunk)
        yield b"event: end\ndata: {}\n\n"
