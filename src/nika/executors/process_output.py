"""Converts a finished process's output to the value of its task."""

from collections.abc import Callable
from typing import Any

import msgspec

from nika.engine.effects import ProcessEffect
from nika.errors import NikaError
from nika.language.external_json import replace_lone_surrogates
from nika.language.values import Bytes
from nika.tools.process import ProcessResult

_MAX_ERROR_OUTPUT = 1500  # characters of a failed program's output that its error quotes


def decode_process_output(result: ProcessResult, effect: ProcessEffect, mask: Callable[[str], str]) -> Any:
    """Return the output that `effect` captures and decodes, or raise if the process failed.

    `mask` hides secrets in an error message, before truncation could leave half of one.
    """
    if not _is_successful_exit(result.exit_code, effect):
        output = mask((result.stderr.strip() or result.stdout).decode(errors="replace")).strip()
        output = f"…{output[-_MAX_ERROR_OUTPUT:]}" if len(output) > _MAX_ERROR_OUTPUT else output
        message = f"`{effect.argv[0]}` exited with status {result.exit_code}" + (f": {output}" if output else ".")
        advice = f"\n{result.advice}" if result.advice else ""
        raise NikaError("NIKA-EXEC-001", message + advice, details={"exit_code": result.exit_code})
    if effect.capture == "structured":
        stderr = result.stderr.decode(errors="replace")
        if result.exit_code and result.advice:
            stderr += f"\nnika: {result.advice}\n"
        return {"stdout": _decode_text(result.stdout), "stderr": stderr, "exit_code": result.exit_code}
    data = result.stderr if effect.capture == "stderr" else result.stdout
    if effect.decode == "bytes":
        return Bytes(data)
    if effect.decode == "text":
        return _decode_text(data).removesuffix("\n")
    try:
        text = replace_lone_surrogates(_decode_text(data).encode())
        return msgspec.json.decode(text) if effect.decode == "json" else msgspec.json.Decoder().decode_lines(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise NikaError("NIKA-EXEC-010", f"the output is not {effect.decode.upper()}: {error}.") from None


def _is_successful_exit(exit_code: int, effect: ProcessEffect) -> bool:
    if effect.ok_exit is None:
        return exit_code == 0 or effect.capture == "structured"
    return exit_code in effect.ok_exit


def _decode_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NikaError(
            "NIKA-EXEC-010", f"the output is not UTF-8 text (byte {error.start:,}). Use `decode: bytes`."
        ) from None
