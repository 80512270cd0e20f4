"""One attempt of one unit: its verb, then its `returns` check and its `extract:` programs."""

from collections.abc import Awaitable
from typing import Any, assert_never

from nika.engine.calls.computation import compute
from nika.engine.context import Scope, UnitContext
from nika.engine.control import DirectiveIssued, RunAborted, TaskSuspended
from nika.engine.outcome import Outcome
from nika.engine.verbs.workflow import ChildWorkflowRunner, invoke_workflow
from nika.errors import NikaError, build_internal_error
from nika.language.model import Agent, Exec, Infer, InvokeRequest, InvokeTool, InvokeWorkflow
from nika.language.types import find_type_mismatch
from nika.tools.computations import Computation
from nika.trace.status import Cause, TaskStatus


async def run_attempt(context: UnitContext, scope: Scope, run_child_workflow: ChildWorkflowRunner) -> Outcome:
    """Run the unit's verb once, and return its successful outcome.

    Raises:
        NikaError: The verb, `returns` or `extract:` fails. Any unexpected exception becomes one too.
    """
    task, calls = context.task.definition, context.calls
    try:
        value = await _start_verb(context, scope, run_child_workflow)
    except NikaError, DirectiveIssued, RunAborted, TaskSuspended:
        raise
    except Exception as unexpected:
        raise build_internal_error(unexpected) from unexpected
    if calls.is_confirmed and not isinstance(task.verb, Agent):  # there is no output to check or to extract from
        calls.commit_results()
        return Outcome(TaskStatus.SUCCESS, Cause.NORMAL, attempt_count=calls.attempt)
    # `infer` and `agent` check `returns` themselves, so that the model can repair its answer.
    if (
        task.returns
        and not isinstance(task.verb, Infer | Agent)
        and (mismatch := find_type_mismatch(value, task.returns))
    ):
        raise NikaError("NIKA-TYPE-101", f"the result does not fit `returns`: {mismatch}.")
    extracts = None
    if task.extract and not task.loop:  # a loop extracts from its final output
        if calls.last_call_non_idempotent:  # an error in `extract:` must not repeat the effect
            calls.commit_results()
        extracts = await evaluate_extracts(context, value)
    return Outcome(TaskStatus.SUCCESS, Cause.NORMAL, value, None, calls.attempt, extracts)


async def evaluate_extracts(context: UnitContext, value: Any) -> dict[str, Any]:
    """Return the result of each of the task's `extract:` programs for the output `value`, by name."""
    args = {"programs": context.task.definition.extract, "input": value}
    extracts: dict[str, Any] = await compute(context, Computation.EXTRACT, args)
    return extracts


def _start_verb(context: UnitContext, scope: Scope, run_child_workflow: ChildWorkflowRunner) -> Awaitable[Any]:
    """Return the coroutine of the unit's verb. Verbs that need large imports load on first use."""
    match verb := context.task.definition.verb:
        case InvokeTool() | InvokeRequest():
            from nika.engine.verbs.invoke import run_invoke

            return run_invoke(context, verb, scope)
        case Infer():
            from nika.engine.verbs.infer import run_infer

            return run_infer(context, verb, scope)
        case Agent():
            from nika.engine.verbs.agent import run_agent

            return run_agent(context, verb, scope)
        case Exec():
            from nika.engine.verbs.exec import run_exec

            return run_exec(context, verb, scope)
        case InvokeWorkflow():
            return invoke_workflow(context, verb, scope, run_child_workflow)
        case _:
            assert_never(verb)
