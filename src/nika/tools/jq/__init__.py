"""nika:jq and `extract:`. A plain path is evaluated in this process; any other program runs in a worker process."""

from functools import lru_cache
from typing import Any

import msgspec

from nika.errors import NikaError
from nika.language.jq import MAX_PROGRAM_LENGTH, build_restricted_program, find_program_error, parse_simple_path
from nika.language.values import restore_input_bytes, to_stored_json
from nika.tools.context import ToolContext
from nika.tools.jq import worker

_ERROR_CODE = "NIKA-BUILTIN-JQ-001"
_NEEDS_LIBJQ = object()


async def run_jq(args: dict[str, Any], context: ToolContext) -> Any:
    """Return the one value that the program `expression` yields for `input`."""
    return await _evaluate_program(args["expression"], args.get("input"), context, _ERROR_CODE)


async def evaluate_extracts(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Evaluate a task's `extract:`. `programs` maps each name to a jq program, which runs on `input`."""
    values = {}
    for name, program in args["programs"].items():
        try:
            values[name] = await _evaluate_program(program, args["input"], context, "NIKA-VAR-002")
        except NikaError as error:
            code = "NIKA-VAR-004" if error.code == _ERROR_CODE else error.code
            raise NikaError(code, f"`extract.{name}`: {error.message}") from None
    return values


def _evaluate_plain_path(program: str, value: Any) -> Any:
    """Return `_NEEDS_LIBJQ` for any other program, and for a path that fails, so that libjq words the error."""
    path = parse_simple_path(program)
    if path is None:
        return _NEEDS_LIBJQ
    for step in path:
        if isinstance(step, str) and isinstance(value, dict):
            value = value.get(step)
        elif isinstance(step, int) and isinstance(value, list):
            value = value[step] if -len(value) <= step < len(value) else None
        elif value is not None:
            return _NEEDS_LIBJQ
    return value


@lru_cache(maxsize=2048)
def _build_source(program: str) -> bytes:
    """Return the source for a worker: it yields each value as JSON text, and then null unless it halted."""
    from nika.tools.jq.number_guards import add_number_guards

    # The worker's compiler reports every other error.
    needs_check = len(program) > MAX_PROGRAM_LENGTH or "$ENV" in program or "\0" in program
    if needs_check and (problem := find_program_error(program)):
        raise NikaError(_ERROR_CODE, problem)
    return f"({build_restricted_program(add_number_guards(program))}), null".encode()


async def _evaluate_program(program: str, value: Any, context: ToolContext, count_error_code: str) -> Any:
    """Return the program's value. `count_error_code` is the code for a program that yields none, or several."""
    if (result := _evaluate_plain_path(program, value)) is not _NEEDS_LIBJQ:
        return result
    from nika.tools.jq.dispatcher import run_in_worker

    encoded_input = to_stored_json((context.effect.started_ns / 1e9, value))
    try:
        status, text = await run_in_worker(_build_source(program), encoded_input)
    except ConnectionError:
        message = (
            f"the jq program ended abnormally, most likely at its memory limit of {worker.MEMORY_LIMIT_BYTES >> 30} GiB"
        )
        raise NikaError(_ERROR_CODE, message) from None
    except OSError as error:
        raise NikaError(_ERROR_CODE, f"the jq worker could not start: {error.strerror}", transient=True) from None
    match status:
        case worker.VALUE:
            return _decode_result(text, encoded_input)
        case worker.NO_VALUE:
            raise NikaError(count_error_code, "the jq program yields no value. Give it a fallback, as in `... // null`")
        case worker.MANY_VALUES:
            raise NikaError(count_error_code, "the jq program yields several values. Collect them with `[...]`")
        case worker.HALTED:
            from nika.tools.jq.number_guards import INEXACT_NUMBER_MESSAGE

            raise NikaError(_ERROR_CODE, INEXACT_NUMBER_MESSAGE)
        case worker.NOT_COMPILED:
            raise NikaError(_ERROR_CODE, find_program_error(program) or text.decode().partition("\n")[0])
    is_unparsed_json = isinstance(value, str) and value.lstrip()[:1] in ("{", "[") and "fromjson" not in program
    advice = ". The input is text: start with `fromjson |` to parse it" if is_unparsed_json else ""
    raise NikaError(_ERROR_CODE, f"jq: {text.decode()}{advice}")


def _decode_result(text: bytes, encoded_input: bytes) -> Any:
    try:
        return restore_input_bytes(msgspec.json.decode(text), encoded_input)
    except msgspec.DecodeError, RecursionError:
        raise NikaError(_ERROR_CODE, "the jq result is nested too deeply, or has a number out of range") from None
    except ValueError as error:
        raise NikaError(_ERROR_CODE, f"the jq result is ambiguous: {error}. Pass only one of them") from None
