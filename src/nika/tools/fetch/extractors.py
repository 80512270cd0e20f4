"""Parses markup in worker processes.

Parsing HTML can take time and memory quadratic in its size, and a thread cannot be interrupted, so an untrusted page is
never parsed in the engine's process.
"""

import asyncio
from typing import Any

import msgspec

from nika.errors import NikaError
from nika.tools.context import ToolContext
from nika.tools.fetch import worker
from nika.tools.fetch.document import Document
from nika.tools.fetch.limits import FETCH_ERROR_CODE
from nika.tools.workers.pool import WorkerPool, WorkerSpec

_MAX_WORKERS = 3


async def extract_content(document: Document, mode: str, selector: str, context: ToolContext) -> Any:
    """Return the output of `mode` for `document`. Raises NIKA-BUILTIN-FETCH-001."""
    try:
        reply = await context.resources.get_or_create(_ParserPool, _ParserPool).send_request(
            msgspec.msgpack.encode((document, mode, selector))
        )
    except ConnectionError:
        raise document.build_mode_error(
            f"crashed its parser, most likely at the limit of {worker.MEMORY_LIMIT_BYTES >> 30} GiB"
        ) from None
    except OSError as error:
        raise NikaError(
            FETCH_ERROR_CODE, f"the page parser could not start: {error.strerror}.", transient=True
        ) from None
    value, error_message = msgspec.json.decode(reply)
    if error_message:
        raise NikaError(FETCH_ERROR_CODE, error_message)
    return value


class _ParserPool:
    """The parser processes of one run."""

    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore(_MAX_WORKERS)
        self._pool = WorkerPool(
            WorkerSpec(
                handler_path=worker.__file__, memory_limit_bytes=worker.MEMORY_LIMIT_BYTES, interpreter_flags=("-P",)
            )
        )

    async def send_request(self, request: bytes) -> bytes:
        async with self._semaphore:
            return await self._pool.send_request(request)

    async def aclose(self) -> None:
        self._pool.close()
