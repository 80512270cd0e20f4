"""The Python API. It validates its arguments and calls `WorkflowService`."""

import os
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import TYPE_CHECKING, Required, TypedDict, Unpack

from nika.application.options import Options, StrPath, validate_options
from nika.application.project_directory import ProjectDirectory
from nika.application.public_values import export_frame, export_result, export_summary
from nika.application.result import Result
from nika.application.service import WorkflowService
from nika.audit.report import Report
from nika.changes.results import Diff, UndoResult
from nika.errors import NikaError, UsageError, build_missing_extra_error
from nika.evaluation.options import CaseSource, EvaluationOptions, parse_options
from nika.evaluation.results import Evaluation
from nika.trace.codec.lines import Frame
from nika.trace.live_responses import TextChunk
from nika.trace.store import RunSummary

if TYPE_CHECKING:  # never a name in a public signature, which `inspect.signature` evaluates
    from nika.application.backend import RunBackend, RunHandle

type FrameCallback = Callable[[Frame], object]
type TokenCallback = Callable[[TextChunk], object]


class TemporalOptions(TypedDict, total=False):
    """How to reach a Temporal server. Each key means what the `nika run` flag of the same name does."""

    address: Required[str]  # HOST:PORT
    namespace: str
    task_queue: str
    tls: bool
    tls_ca: str
    tls_cert: str
    tls_key: str


def check(
    path: StrPath,
    *,
    portable: bool = False,
    model: str | None = None,
    cwd: StrPath | None = None,
    config: StrPath | None = None,
) -> Report:
    """Audit a workflow without running it. An invalid workflow gives a report whose `valid` is false.

    Args:
        path: The workflow file, absolute or relative to `cwd`.
        portable: Whether to reject this engine's extensions to the language.
        model: Replaces the workflow's default model.
        cwd: The project directory. Defaults to the working directory.
        config: Another directory to read settings and MCP servers from.
    """
    validate_options({"model": model})
    return _create_service(cwd, config).check_workflow(_require_string("path", path), portable=portable, model=model)


async def arun(
    path: StrPath,
    *,
    on_frame: FrameCallback | None = None,
    on_token: TokenCallback | None = None,
    temporal: str | TemporalOptions | None = None,
    **options: Unpack[Options],
) -> Result:
    """Audit a workflow, then run or resume it. Cancelling this cancels the run, which can be resumed.

    Args:
        path: The workflow file, absolute or relative to the `cwd` option.
        on_frame: Called with each trace frame. If it raises, the run is cancelled and the exception is re-raised here.
        on_token: Called with each chunk of a model's answer as it arrives. An exception is handled as for `on_frame`.
        temporal: Runs the workflow on the Temporal cluster at this `HOST:PORT`, or with these options.
        **options: See `Options`.

    Returns:
        The result, also if the run failed or paused.

    Raises:
        RefusedError: The workflow is invalid (`InvalidWorkflowError`), or the run cannot be resumed.
        UsageError: An argument, an input or the environment is invalid.
    """
    return await _execute_run(path, on_frame, on_token, temporal, options, offload=True)


def run(
    path: StrPath,
    *,
    on_frame: FrameCallback | None = None,
    on_token: TokenCallback | None = None,
    temporal: str | TemporalOptions | None = None,
    **options: Unpack[Options],
) -> Result:
    """The blocking form of `arun`, with the same parameters, result and exceptions."""
    import asyncio

    _reject_running_loop("run", "nika.arun(...)")
    results = []

    async def main() -> None:  # asyncio.run takes the repr of its task's result, which is slow for a large run
        results.append(await _execute_run(path, on_frame, on_token, temporal, options, offload=False))

    asyncio.run(main())
    return results[0]


async def aevaluate(path: StrPath, cases: CaseSource, **options: Unpack[EvaluationOptions]) -> Evaluation:
    """Run a workflow once for each case, and score it. If this is interrupted, the same call continues it.

    Args:
        path: The workflow file, absolute or relative to the `cwd` option.
        cases: The path of a table, or its rows as dicts. A key names an input, `expected.OUTPUT` or `answers.TASK`.
        **options: See `EvaluationOptions`.

    Returns:
        The evaluation with every case, also if it has not `passed`.

    Raises:
        RefusedError: The workflow or the scorer is invalid (`InvalidWorkflowError`).
        UsageError: An argument, a case or the environment is invalid.
        NikaError: `max_cost_usd` is exhausted, or a recording is missing.
    """
    from nika.evaluation.runner import run_evaluation
    from nika.evaluation.store import EvaluationStore

    settings = parse_options(options)
    project = ProjectDirectory(settings.cwd, settings.config).load_settings()
    evaluation = await run_evaluation(_require_string("path", path), cases, settings, project)
    return EvaluationStore(project.root).load_cases(evaluation)


def evaluate(path: StrPath, cases: CaseSource, **options: Unpack[EvaluationOptions]) -> Evaluation:
    """The blocking form of `aevaluate`, with the same parameters, result and exceptions."""
    import asyncio

    _reject_running_loop("evaluate", "nika.aevaluate(...)")
    return asyncio.run(aevaluate(path, cases, **options))


def runs(*, cwd: StrPath | None = None) -> list[RunSummary]:
    """Return a summary of each run in the project `cwd`, newest first."""
    return [export_summary(summary) for summary in _create_service(cwd).list_runs()]


def inbox(*, cwd: StrPath | None = None) -> list[RunSummary]:
    """Return the paused runs in the project `cwd` that have not been resumed, with their open questions."""
    return [export_summary(summary) for summary in _create_service(cwd).list_runs(waiting=True)]


def read(trace: StrPath, *, cwd: StrPath | None = None) -> Result:
    """Return the result so far of any run. `trace` is a trace's path, a run ID, or "last"."""
    return export_result(_create_service(cwd).get_run(_require_string("trace", trace)))


def control(
    trace: StrPath, directive: str, task: str | None = None, *, by: str | None = None, cwd: StrPath | None = None
) -> None:
    """Send a directive to a live run, and block until the run accepts it.

    Args:
        trace: A trace's path, a run ID, or "last".
        directive: "pause" or "stop"; or, with `task`, "pause-before" or "skip".
        task: The task to pause before or to skip.
        by: The name to record in the trace. Defaults to the login name.
        cwd: The project directory. Defaults to the working directory.

    Raises:
        UsageError: The run is not live, or rejects the directive.
    """
    _reject_running_loop("control", "asyncio.to_thread(nika.control, ...)")  # the run may be in this event loop
    validate_options({"task": task, "by": by})
    service = _create_service(cwd)
    service.control_run(_require_string("trace", trace), _require_string("directive", directive), task, by=by)


def diff(trace: StrPath, *, cwd: StrPath | None = None) -> Diff:
    """Return the files that a run created, modified and deleted, and their unified diff. `trace` is as for `read`."""
    return _create_service(cwd).get_changes(_require_string("trace", trace)).create_formatter().format_all()


def undo(
    trace: StrPath, paths: Sequence[StrPath] = (), *, force: bool = False, cwd: StrPath | None = None
) -> UndoResult:
    """Restore the files that a run changed.

    Args:
        trace: A trace's path, a run ID, or "last".
        paths: Restores only these files or directories, absolute or relative to `cwd`.
        force: Whether to replace files that changed again after the run. What is replaced is kept in any case.
        cwd: The project directory. Defaults to the working directory.

    Raises:
        NikaError: A file changed again, so nothing was restored; or some files could not be restored.
        RefusedError: The run is live.
        UsageError: The run changed nothing at one of `paths`.
    """
    if isinstance(paths, str | os.PathLike):
        raise UsageError("NIKA-USAGE-001", f"`paths` must be a list, such as [{os.fspath(paths)!r}].")
    changes = _create_service(cwd).get_changes(_require_string("trace", trace))
    return changes.undo_changes([_require_string("paths", path) for path in paths], force=force)


def _create_service(
    cwd: StrPath | None, config: StrPath | None = None, backend: RunBackend | None = None, *, offload: bool = True
) -> WorkflowService:
    validate_options({"cwd": cwd, "config": config})
    return WorkflowService(ProjectDirectory(cwd, config), backend, offload=offload)


def _create_temporal_backend(temporal: str | TemporalOptions) -> RunBackend:
    import msgspec

    try:
        from nika.temporal.backend import TemporalBackend
        from nika.temporal.cluster import Cluster
    except ModuleNotFoundError:
        raise build_missing_extra_error("temporal") from None
    fields = {"address": temporal} if isinstance(temporal, str) else temporal
    try:
        cluster = msgspec.convert(fields, Cluster)
    except msgspec.ValidationError as error:
        raise UsageError("NIKA-USAGE-001", f"`temporal` must be HOST:PORT or a TemporalOptions: {error}.") from None
    if unknown_keys := sorted(fields.keys() - TemporalOptions.__annotations__.keys()):
        raise UsageError("NIKA-USAGE-001", f"`temporal` has no option `{unknown_keys[0]}`.")
    return TemporalBackend(cluster)


async def _execute_run(
    path: StrPath,
    on_frame: FrameCallback | None,
    on_token: TokenCallback | None,
    temporal: str | TemporalOptions | None,
    options: Options,
    *,
    offload: bool,
) -> Result:
    from nika.application.backend import RunRequest

    request = RunRequest(
        _require_string("path", path), validate_options(options), stream_responses=on_token is not None
    )
    callbacks = _UserCallbacks()
    observe_frame = None if on_frame is None else callbacks.wrap_callback("on_frame", on_frame)
    observe_chunk = None if on_token is None else callbacks.wrap_callback("on_token", on_token)
    observers = [lambda entry: observe_frame(export_frame(entry))] if observe_frame else []
    backend = None if temporal is None else _create_temporal_backend(temporal)
    service = _create_service(options.get("cwd"), options.get("config"), backend, offload=offload)
    handle = await service.start_run(request, observers, notice_handler=_log_notice)
    callbacks.attach_handle(handle)
    if observe_chunk:
        handle.responses.observers.append(observe_chunk)
    result = await (_wait_for_remote_run(handle) if backend else handle.wait())
    callbacks.raise_callback_error()
    return export_result(result)


async def _wait_for_remote_run(handle: RunHandle) -> Result:
    """Make cancellation cancel the run, as it does a local one. A second cancellation only detaches from it."""
    import asyncio

    waiter = asyncio.create_task(handle.wait())
    try:
        return await asyncio.shield(waiter)
    except asyncio.CancelledError:
        if not waiter.done():
            handle.cancel("cancelled by its caller")
            try:
                await waiter
            except NikaError as error:
                _log_notice(str(error))
        raise


def _log_notice(message: str) -> None:
    import logging

    logging.getLogger("nika").warning(message)


class _UserCallbacks:
    """Guards `on_frame` and `on_token`. An exception cancels the run, and is re-raised once its trace has ended."""

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._failed_name = ""
        self._handle: RunHandle | None = None

    def wrap_callback[T](self, name: str, callback: Callable[[T], object]) -> Callable[[T], None]:
        """Return an observer that never raises, and that calls the parameter `name`, whose value is `callback`."""
        from inspect import iscoroutinefunction

        if not callable(callback) or iscoroutinefunction(callback):
            raise _build_callback_error(name)

        def observe(value: T) -> None:
            if self._error is not None:
                return
            try:
                if isinstance(return_value := callback(value), CoroutineType):
                    return_value.close()
                    raise _build_callback_error(name)
            except BaseException as error:
                self._error, self._failed_name = error, name
                self._cancel_on_error()

        return observe

    def attach_handle(self, handle: RunHandle) -> None:
        self._handle = handle
        self._cancel_on_error()  # the first frames may be written before the handle exists

    def raise_callback_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _cancel_on_error(self) -> None:
        if self._handle and self._error is not None:
            self._handle.cancel(f"`{self._failed_name}` raised an exception")


def _build_callback_error(name: str) -> UsageError:
    return UsageError(
        "NIKA-USAGE-001", f"`{name}` must be a synchronous function, such as the `put_nowait` of an asyncio.Queue."
    )


def _require_string(parameter: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise UsageError("NIKA-USAGE-001", f"`{parameter}` must be a string, but has type {type(text).__name__}.")
    return text


def _reject_running_loop(function_name: str, alternative: str) -> None:
    from asyncio import get_running_loop

    try:
        get_running_loop()
    except RuntimeError:
        return
    raise UsageError(
        "NIKA-USAGE-001", f"`nika.{function_name}` would block this event loop. Use `await {alternative}`."
    )
