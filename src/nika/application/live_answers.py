"""Answers to a background run that is still executing other tasks.

Only a resume accepts answers, so the run is paused first. That must change nothing except when the answer arrives: an
invalid answer does not pause the run, and the resume overrides no stop, supervisor pause or breakpoint that happened
in between.
"""

import asyncio

from nika.application.background_runs import ActiveRun
from nika.application.control import get_login_name, send_control_request
from nika.application.options import Options, validate_options
from nika.application.resume import parse_answers
from nika.errors import RefusedError, UsageError
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore


async def pause_for_answers(run: ActiveRun, options: Options, store: TraceStore) -> Options:
    """Validate `options["answers"]`, pause `run`, and return the options with which to resume it.

    Raises:
        UsageError: An answer is invalid, or its question is not open.
        RefusedError: A question does not wait for a person yet, or the run was halted for another reason.
    """
    handle, state = run.handle, run.handle.state
    by = validate_options(options).get("by") or get_login_name()
    parse_answers(state, options, run.secrets, by)
    if not options["answers"].keys() <= {question.task for question in handle.get_suspended_questions()}:
        raise _build_conflict_error(handle.id, "has not suspended that question for a person yet")
    try:
        await asyncio.to_thread(send_control_request, store, store.get_trace_path(handle.id), "pause", None, by)
    except UsageError as error:
        if error.code != "NIKA-USAGE-001":  # that code means that the run has just ended by itself
            raise
    await asyncio.wait((run.task,))
    if state.status is not RunStatus.PAUSED or state.is_paused_by_supervisor:
        raise _build_conflict_error(handle.id, "was halted before it could accept the answer")
    return {**options, "pause_before": [*options.get("pause_before", ()), *map(str, state.reached_breakpoints)]}


def _build_conflict_error(run_id: str, reason: str) -> RefusedError:
    return RefusedError("NIKA-WEB-005", f"run {run_id} {reason}. The question is still open.")
