"""Runs jq programs in a worker process, because libjq cannot be interrupted in the engine's own process.

A call is the source, a NUL and the input. Its reply is a status byte followed by text. A request contains one or more
calls, and NULs separate both the calls and their replies. The worker starts without `site`, so this file imports
nothing from the engine.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice

MEMORY_LIMIT_BYTES = 2 << 30
MAX_RESULT_BYTES = 64 << 20
VALUE, NO_VALUE, MANY_VALUES, HALTED, FAILED, NOT_COMPILED = b"v", b"0", b"n", b"h", b"f", b"c"


def initialize() -> None:
    """Load libjq, which takes most of a worker's start-up time."""
    import jq  # noqa: F401


@lru_cache(maxsize=2048)
def _compile_program(source: bytes) -> Callable[[str], list[object]]:
    """Return a function that runs `source` on JSON text, and returns its first two values."""
    import jq

    program = jq.compile(source.decode())
    return lambda text: list(islice(program.input_text(text), 2))


def handle_request(request: bytes) -> bytes:
    """Run each call in `request`, and return their replies."""
    parts = request.split(b"\0")
    return b"\0".join(
        [reply.replace(b"\0", b"\\u0000") for reply in map(_run_program, parts[::2], parts[1::2], strict=False)]
    )


def _run_program(source: bytes, data: bytes) -> bytes:
    try:
        program = _compile_program(source)
    except ValueError as error:
        return NOT_COMPILED + str(error).encode()
    try:
        values = program(data.decode())
    except ValueError as error:
        return FAILED + str(error)[:2000].encode()
    if values == [None]:  # the source yields null after the program's last value
        return NO_VALUE
    if len(values) < 2:
        return HALTED
    if values[1] is not None:
        return MANY_VALUES
    if len(result := str(values[0]).encode()) > MAX_RESULT_BYTES:
        return FAILED + f"the result is larger than {MAX_RESULT_BYTES >> 20} MiB".encode()
    return VALUE + result
