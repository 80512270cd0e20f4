"""`invoke` of a child workflow or an inline workflow.

The child's tasks record their own calls, so a success needs no record. A failure is recorded on the calling unit like
the result of any call, so that a resume which retains the failure starts no new work in the child.
"""

from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any

from nika.engine.budget import BUDGET_EXHAUSTED_CODE
from nika.engine.context import RunContext, Scope, UnitContext, WorkflowContext
from nika.engine.context_factory import create_workflow_context
from nika.engine.control import RunAborted, TaskSuspended
from nika.engine.effects import EffectResult, unwrap_result
from nika.engine.verbs.settings import build_type_error
from nika.engine.workflow_tree import get_workflow_id, iter_workflow_tree
from nika.errors import NikaError
from nika.language.inputs import bind_inputs
from nika.language.model import InvokeWorkflow, Workflow
from nika.language.templates import render_value
from nika.language.types import find_type_mismatch
from nika.language.values import to_json
from nika.trace.events import WorkflowCallFailed
from nika.trace.status import WaitReason

type ChildWorkflowRunner = Callable[[WorkflowContext], Awaitable[None]]  # returns when no more of its tasks can run


async def invoke_workflow(
    context: UnitContext, verb: InvokeWorkflow, scope: Scope, run_child_workflow: ChildWorkflowRunner
) -> Any:
    """Run the child workflow, and return its outputs.

    Raises:
        NikaError: The arguments do not fit the child's inputs, or one of its tasks failed.
    """
    args = render_value(verb.args, scope)
    if verb.workflow is None or not isinstance(args, dict):
        raise build_type_error("args", args, "an object")
    try:
        inputs = args if verb.workflow.is_inline else bind_inputs(verb.workflow, args)
    except NikaError as error:
        raise NikaError("NIKA-COMP-004", f"{verb.target}: {error.message}") from None

    run, calls = context.run, context.calls
    request = (_get_workflow_digest(run, verb.workflow), context.task.policy.permits.to_mapping(), inputs)
    call_hash = calls.compute_hash(run.secrets.serialize_for_hash(request))
    failure_record = calls.find_recorded_result(call_hash)
    context.is_replaying_failure = failure_record is not None
    child = create_workflow_context(run, verb.workflow, inputs, context)
    if failure_record:
        await run_child_workflow(child)
        return unwrap_result(failure_record)

    if not context.task.is_replay_only:
        calls.pending_call = WorkflowCallFailed(context.unit, call_hash=call_hash)
    try:
        await run_child_workflow(child)
        outputs = _collect_child_outputs(context, child, verb)
    except NikaError as error:
        if calls.pending_call and error.code != BUDGET_EXHAUSTED_CODE:  # a resume with a larger budget tries again
            calls.record_result(calls.pending_call, EffectResult(error=error.to_record()), is_new_work=False)
        calls.pending_call = None
        raise
    calls.pending_call = None
    return outputs


def render_outputs(workflow: WorkflowContext) -> dict[str, Any]:
    """Return the `outputs:` of a workflow whose tasks have ended, or raise NikaError if one has the wrong type."""
    values = {}
    for name, output in workflow.definition.outputs.items():
        values[name] = render_value(output.value, workflow.scope)
        if output.type and (mismatch := find_type_mismatch(values[name], output.type)):
            raise NikaError("NIKA-VAR-009", f"output `{name}` does not fit its `type`: {mismatch}.")
    return values


def _collect_child_outputs(context: UnitContext, child: WorkflowContext, verb: InvokeWorkflow) -> dict[str, Any]:
    abort_cause = context.run.control.abort_cause
    if child.results.suspended and not abort_cause:
        raise TaskSuspended(WaitReason.PAUSE)
    if child.results.failures:
        name, error = child.results.failures[0]
        task = f"`{context.unit}/{name}`" if child.definition.is_inline else f"`{name}` of {verb.target}"
        message = f"task {task}: {error.message}"
        raise NikaError(error.code, message, transient=error.transient, details=error.details)
    if abort_cause and not context.task.is_unwinding:
        raise RunAborted(abort_cause)
    return render_outputs(child)


def _get_workflow_digest(run: RunContext, workflow: Workflow) -> str:
    """Return a hash of the files of `workflow` and its descendants, and of the `model` option."""
    workflow_id = get_workflow_id(workflow)
    if workflow_id not in run.workflow_digests:
        sources = [(_get_source(member), *member.includes.values()) for member in iter_workflow_tree(workflow)]
        run.workflow_digests[workflow_id] = sha256(to_json((sources, run.spec.manifest.model))).hexdigest()
    return run.workflow_digests[workflow_id]


def _get_source(workflow: Workflow) -> Any:
    """An inline workflow is unchanged by an edit of the tasks around it, such as a higher `max_iterations`."""
    return workflow.node.to_data() if workflow.is_inline else workflow.sha256
