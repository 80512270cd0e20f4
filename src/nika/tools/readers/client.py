"""Reads documents in worker processes, which bound the time and memory that a malformed file can take."""

import asyncio
import os
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from nika.errors import NikaError, build_missing_extra_error
from nika.tools.readers.messages import (
    MEMORY_LIMIT_BYTES,
    OUT_OF_MEMORY,
    PagesRequest,
    ParseReply,
    ParseRequest,
    SheetRequest,
)
from nika.tools.readers.pages import Page, describe_image_pages, format_page_ranges
from nika.tools.workers.pool import WorkerPool, WorkerSpec

_ERROR_CODE = "NIKA-BUILTIN-READ-004"
_TIMEOUT_SECONDS = 120
_MAX_CONCURRENT_PARSES = min(os.process_cpu_count() or 1, 4)

_pool = WorkerPool(
    WorkerSpec(
        handler_path=os.path.join(os.path.dirname(__file__), "worker.py"),
        memory_limit_bytes=MEMORY_LIMIT_BYTES,
        interpreter_flags=("-P",),
    )
)
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


async def read_pages(request: PagesRequest) -> list[Page]:
    """Return the requested pages as Markdown. Raises NIKA-BUILTIN-READ-004 or NIKA-USAGE-005."""
    pages: list[Page] = await _send_request(request, ParseReply[list[Page]])
    return pages


async def read_text_pages(request: PagesRequest) -> list[Page]:
    """Return the result of `read_pages`, or raise NIKA-BUILTIN-READ-005 if a page is only an image."""
    pages = await read_pages(request)
    if problem := describe_image_pages(request.path, pages):
        message = f"{problem}. Give the file as a PDF to `infer.vision`"
        if others := format_page_ranges(page.number for page in pages if page.number and not page.is_only_image):
            message += f', or read the rest with `pages: "{others}"`'
        raise NikaError("NIKA-BUILTIN-READ-005", message)
    return pages


async def read_sheet(data: bytes, path: str, sheet: str | int | None) -> list[tuple[int, list[Any]]]:
    """Return the numbered rows of `sheet` that are not blank. Raises NIKA-BUILTIN-READ-004 or NIKA-USAGE-005."""
    request = SheetRequest(data, path, sheet)
    rows: list[tuple[int, list[Any]]] = await _send_request(request, ParseReply[list[tuple[int, list[Any]]]])
    return rows


async def _send_request(request: ParseRequest, reply_type: type[ParseReply[Any]]) -> Any:
    slots = _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MAX_CONCURRENT_PARSES))
    try:
        async with slots, asyncio.timeout(_TIMEOUT_SECONDS):
            reply = msgspec.json.decode(await _pool.send_request(msgspec.msgpack.encode(request)), type=reply_type)
    except TimeoutError:
        reply = ParseReply(problem=f"could not be read within the limit of {_TIMEOUT_SECONDS} s. Split it")
    except ConnectionError:
        reply = ParseReply(problem=OUT_OF_MEMORY)
    except OSError as error:
        reply = ParseReply(problem=f"could not be read, because no worker process could start ({error.strerror})")
    if reply.is_extra_missing:
        raise build_missing_extra_error("documents")
    if reply.problem:
        raise NikaError(_ERROR_CODE, f"`{request.path}` {reply.problem}")
    return reply.result
