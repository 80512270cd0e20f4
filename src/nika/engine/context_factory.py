"""Derives the context of a workflow invocation or a task from the contexts around it."""

from math import inf
from typing import Any

from msgspec.structs import replace

from nika.engine.budget import Account
from nika.engine.call_log import TaskCalls
from nika.engine.context import RunContext, TaskContext, UnitContext, WorkflowContext
from nika.engine.policy import EffectivePolicy
from nika.engine.task_results import TaskResults
from nika.language.expressions.evaluator import SECRET_MASKER, SECRET_NUMBERS
from nika.language.model import NO_FENCE, Budget, Fence, Task, Workflow
from nika.language.permits import Permits
from nika.trace.spend import ZERO_SPEND
from nika.trace.unit_key import ROOT_KEY, RUN_ACCOUNT, AccountKey, AccountScope, Unit


def create_workflow_context(
    run: RunContext, workflow: Workflow, inputs: dict[str, Any], caller: UnitContext | None = None
) -> WorkflowContext:
    """Return the context of one invocation of `workflow`: the root, or the child that `caller` runs."""
    if caller and workflow.is_inline:
        return _create_inline_context(workflow, inputs, caller)
    permits = workflow.permits or Permits()
    if caller:
        outer = caller.task.policy
        narrowed = permits.intersect(outer.permits, run.project.root)
        policy = replace(outer, permits=narrowed, tool_permits=(*outer.tool_permits, permits))
    else:
        policy = EffectivePolicy(permits, (permits,), _create_cost_limit(run))
    account_key = AccountKey(AccountScope.WORKFLOW, caller.unit.key if caller else ROOT_KEY)
    policy = _apply_fence(run, workflow, policy, workflow.fence, account_key, f"workflow `{workflow.name}`")
    results = TaskResults()
    scope = {
        "inputs": inputs,
        "const": workflow.const,
        "secrets": {name: run.secrets.get_value(secret) for name, secret in workflow.secrets.items()},
        "tasks": results.values,
        "run": run.run_values,
        SECRET_MASKER: run.secrets.mask_secrets,
        SECRET_NUMBERS: run.secrets.numbers,
    }
    return WorkflowContext(run, workflow, policy, scope, results, caller)


def _create_inline_context(workflow: Workflow, inputs: dict[str, Any], caller: UnitContext) -> WorkflowContext:
    """An inline workflow has the policy of its caller, and what is upstream of that is upstream of its tasks."""
    outer = caller.task.workflow
    results = TaskResults(outer.results.get_upstream_work_ns(caller.task.definition))
    scope = {**outer.scope, "inputs": inputs, "tasks": results.values}
    return WorkflowContext(caller.run, workflow, caller.task.policy, scope, results, caller)


def create_task_context(workflow: WorkflowContext, task: Task, *, is_failure_observed: bool) -> TaskContext:
    """Return the context of `task`. `is_failure_observed` says whether a task of `workflow` acts on its failure."""
    run, caller, policy = workflow.run, workflow.caller, workflow.policy
    unit = Unit.for_task(task.name, caller.unit if caller else None)
    if task.fence is not NO_FENCE:
        account_key = AccountKey(AccountScope.TASK, unit.key)
        policy = _apply_fence(run, workflow.definition, policy, task.fence, account_key, f"task `{task.name}`")
    context = TaskContext(
        run=run,
        workflow=workflow,
        definition=task,
        unit=unit,
        policy=policy,
        calls=TaskCalls(caller.task_calls if caller else None),
        has_task_timeout=task.timeout is not None or bool(task.unwind_targets),
        is_idempotent=task.fence.idempotent,
        is_unwinding=bool(task.unwind_targets),
        is_failure_observed=is_failure_observed,
    )
    if caller:
        outer = caller.task
        context.has_task_timeout |= outer.has_task_timeout
        context.is_idempotent |= outer.is_idempotent
        context.is_unwinding |= outer.is_unwinding
        context.is_failure_observed |= outer.is_failure_observed or outer.definition.on_error is not None
        context.is_supervised = outer.is_supervised
        context.is_replay_only = outer.is_replay_only or caller.is_replaying_failure
        context.can_caller_retry = outer.can_caller_retry or outer.is_supervised or outer.definition.retry is not None
    return context


def _create_cost_limit(run: RunContext) -> tuple[Account, ...]:
    max_cost_usd = run.spec.manifest.max_cost_usd
    if max_cost_usd is None:
        # The executor enforces `daily_cost_usd`. An account makes each call have a price and an output limit.
        has_daily_budget = run.project.daily_cost_usd is not None
        return (Account("`daily_cost_usd`", Budget(cost_usd=inf), ZERO_SPEND),) if has_daily_budget else ()
    spent = run.checkpoint.spend.get(RUN_ACCOUNT, ZERO_SPEND)
    return (Account("--max-cost-usd", Budget(cost_usd=max_cost_usd), spent),)


def _apply_fence(
    run: RunContext, workflow: Workflow, policy: EffectivePolicy, fence: Fence, account_key: AccountKey, owner: str
) -> EffectivePolicy:
    """Return `policy` restricted by `fence`. `owner` names the task or workflow in a budget error."""
    if fence.permits:
        policy = policy.restrict_permits((workflow.permits or Permits()).override(fence.permits), run.project.root)
    account = run.get_account(account_key, f"the budget of {owner}", fence.budget) if fence.budget else None
    return policy.add_limits(fence, account)
