"""The engine's exceptions. Every error code is declared in `nika.catalog.codes`."""

import os
import sys
from typing import Any


class NikaError(Exception):
    """A failure with an error code. The message says what happened, where, and what to do next.

    `hard_stop` and `unbilled` are stored as keys of `details`, which is where workflows and traces read them. An
    error that is built from another's `details` therefore inherits both.

    Args:
        code: A declared error code, such as `NIKA-VAR-001`.
        message: The text for the user.
        transient: Whether a retry could succeed.
        details: JSON data that a workflow can read as `tasks.NAME.error.details`.
        hard_stop: For a budget error, whether it ends the run. None for every other error.
        unbilled: Whether the failed model call is known to have cost nothing.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        transient: bool = False,
        details: dict[str, Any] | None = None,
        hard_stop: bool | None = None,
        unbilled: bool = False,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.transient = transient
        self.details = details or {}
        if hard_stop is not None:
            self.details = {**self.details, "hard_stop": hard_stop}
        if unbilled:
            self.unbilled = True

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def hard_stop(self) -> bool:
        """Whether the error ends the run, so that no `retry`, `on_error` or supervisor may handle it."""
        return bool(self.details.get("hard_stop"))

    @property
    def unbilled(self) -> bool:
        """Whether the failed model call is known to have cost nothing, so that its reservation can be released."""
        return bool(self.details.get("unbilled"))

    @unbilled.setter
    def unbilled(self, is_unbilled: bool) -> None:
        other_details = {key: value for key, value in self.details.items() if key != "unbilled"}
        self.details = {**other_details, "unbilled": True} if is_unbilled else other_details

    @property
    def category(self) -> str:
        """The category that the catalog declares for `code`."""
        from nika.catalog.codes.registry import get_category

        return get_category(self.code)

    def to_record(self) -> dict[str, Any]:
        """Return the error as a workflow reads it in `tasks.NAME.error`, and as the trace stores it."""
        record = {"code": self.code, "category": self.category, "message": self.message, "transient": self.transient}
        return {**record, "details": self.details} if self.details else record

    @staticmethod
    def from_record(record: dict[str, Any]) -> NikaError:
        """Rebuild an error from its stored `record`."""
        return NikaError(
            record["code"], record["message"], transient=record["transient"], details=record.get("details")
        )


class UsageError(NikaError):
    """The arguments or the environment are invalid, so nothing ran."""


class RefusedError(NikaError):
    """A workflow file or a trace was rejected, so nothing ran."""


def _needs_older_python(extra: str) -> bool:
    return extra == "embedded" and sys.version_info >= (3, 15)  # onnxruntime has no build for it


def format_install_advice(extra: str) -> str:
    """Return a sentence with the command that installs the optional dependency group `extra`."""
    command = f'pip install ".[{extra}]"'
    if _needs_older_python(extra) or os.path.exists(f"{sys.prefix}/uv-receipt.toml"):
        # `uv tool install` replaces the whole environment, so the command names every extra.
        command = 'uv tool install --force --python 3.14 ".[embedded,documents,otel,web,temporal]"'
    return f"From a clone of the project: {command}"


def build_missing_extra_error(extra: str) -> UsageError:
    """Build the error for the optional dependency group `extra`, which is not installed."""
    version_note = ", which needs Python 3.14" if _needs_older_python(extra) else ""
    return UsageError("NIKA-USAGE-005", f"this needs the `{extra}` extra{version_note}. {format_install_advice(extra)}")


def build_internal_error(exception: Exception) -> NikaError:
    """Convert an unexpected `exception` to an error that names the file and line that raised it."""
    if isinstance(exception, RecursionError):
        return NikaError("NIKA-IMPL-002", "a value is nested too deeply to be handled.")
    traceback = exception.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    location = ""
    if traceback:
        location = f" at {os.path.basename(traceback.tb_frame.f_code.co_filename)}:{traceback.tb_lineno}"
    return NikaError(
        "NIKA-IMPL-001", f"the engine has a bug: {type(exception).__name__}{location}: {exception}. Please report it."
    )
