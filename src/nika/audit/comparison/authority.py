"""What a workflow or one of its tasks may do, in a form that two versions can be compared in."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from nika.audit.approvals import get_approvals
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effective_permits import get_permits, get_task_permits
from nika.audit.effects import get_callable_patterns, get_effects
from nika.audit.gates import get_gates
from nika.audit.upper_bounds import get_upper_bounds
from nika.language.expressions.syntax_tree import format_expression
from nika.language.model import DEFAULT_MAX_TURNS, Agent, Fence, Infer, InvokeTool, Supervisor, SupervisorRule, Task
from nika.language.permits import Permits
from nika.language.resource_limits import DEFAULT_MAX_PROCESSES, DEFAULT_RESOURCE_LIMITS
from nika.language.templates import Template, TemplatedValue, format_as_text, map_templates

_CHECK_TOOLS = ("nika:prompt", "nika:gate", "nika:assert")
_BUDGET_LIMITS = ("cost_usd", "tokens", "model_calls", "tool_calls")
PERSON_GATE = "waits for a person's approval"


class Authority(Struct, frozen=True):
    """A task's or workflow's authority, with what it inherits from its callers.

    Attributes:
        shared_limits: The limits of fences, by key path. They hold for all that is inside, too.
        safeguards: Phrases for what restricts it. Losing one widens it.
        limits: Its own limits, by key path. `inf` is none.
        own_safeguards: Like `safeguards`, but not inherited.
        abilities: Phrases, to follow "may", for what it can do beyond its permits. Gaining one widens it.
        callable_tools: The patterns of the tools that a model may choose.
    """

    permits: Permits
    shared_limits: tuple[tuple[str, float], ...] = ()
    safeguards: frozenset[str] = frozenset()
    limits: tuple[tuple[str, float], ...] = ()
    own_safeguards: frozenset[str] = frozenset()
    abilities: frozenset[str] = frozenset()
    callable_tools: tuple[str, ...] = ()


class NestedTask(Struct, frozen=True):
    """A task at any depth of a workflow, with its authority there."""

    address: str
    context: AnalysisContext
    task: Task
    authority: Authority

    @property
    def is_call(self) -> bool:
        """Whether it runs a child workflow, whose own tasks then have the effects."""
        return self.task.name in self.context.children

    @property
    def has_effects(self) -> bool:
        """Whether it has an external effect of its own."""
        return not self.is_call and get_effects(self.context)[self.task.name].is_external


def build_workflow_authority(context: AnalysisContext, caller: Authority | None) -> Authority:
    """Return the authority of the workflow in `context`, when a task with the authority `caller` runs it."""
    if caller and context.workflow.is_inline:
        return Authority(caller.permits, caller.shared_limits, caller.safeguards)
    permits = get_permits(context)
    if caller:
        permits = permits.intersect(caller.permits, context.project.root)
    fence = context.workflow.fence
    abilities = frozenset(phrase for supervisor in fence.supervisors for phrase in _iter_powers(supervisor))
    return replace(_apply_fence(permits, fence, caller), abilities=abilities)


def build_task_authority(context: AnalysisContext, task: Task, workflow: Authority) -> Authority:
    """Return the authority of `task`, in a workflow that has the authority `workflow`."""
    permits = workflow.permits
    if task.fence.permits:
        permits = permits.intersect(get_task_permits(context, task), context.project.root)
    authority = _apply_fence(permits, task.fence, workflow)
    return replace(
        authority,
        safeguards=authority.safeguards.union(_iter_preconditions(context, task), _iter_supervision(context, task)),
        limits=tuple(_iter_limits(context, task)),
        own_safeguards=frozenset(_iter_own_safeguards(context, task)),
        abilities=frozenset(_iter_abilities(task)),
        callable_tools=get_callable_patterns(task),
    )


def list_nested_tasks(context: AnalysisContext, task: Task, authority: Authority, address: str) -> list[NestedTask]:
    """Return `task`, which has `authority`, and the tasks of the workflows that it calls, to any depth."""
    nested_tasks = [NestedTask(address, context, task, authority)]
    visited: set[tuple[AnalysisContext, Authority]] = set()  # a child can have exponentially many callers
    for caller in nested_tasks:
        if (child := caller.context.children.get(caller.task.name)) is None:
            continue
        workflow = build_workflow_authority(child, caller.authority)
        if (child, workflow) not in visited:
            visited.add((child, workflow))
            for name, inner_task in child.workflow.tasks.items():
                inner = build_task_authority(child, inner_task, workflow)
                inner = replace(inner, abilities=inner.abilities | workflow.abilities)
                nested_tasks.append(NestedTask(f"{caller.address}/{name}", child, inner_task, inner))
    return nested_tasks


def _iter_abilities(task: Task) -> Iterator[str]:
    for lift in task.lifts:
        yield f"bypass the law `{lift.law}`" + (f" for `{lift.source}`" if lift.source else "")
    if task.fence.idempotent:
        yield "repeat an interrupted effect without asking (`idempotent`)"
    if isinstance(task.verb, Agent):
        yield from (f"let a model run `{' '.join(argv)}`" for argv in task.verb.commands.values())


def _apply_fence(permits: Permits, fence: Fence, outer: Authority | None) -> Authority:
    limits = dict(outer.shared_limits) if outer else {}
    declared = {f"budget.{name}": getattr(fence.budget, name, None) for name in _BUDGET_LIMITS}
    declared |= {f"resources.{name}": getattr(fence.resources, name, None) for name in ("memory", "processes")}
    for name, limit in declared.items():
        if limit is not None:
            limits[name] = min(limit, limits.get(name, inf))
    safeguards = set(outer.safeguards) if outer else set()
    for key, patterns in (("deny_prompt", fence.deny_prompt), ("deny_answer", fence.deny_answer)):
        safeguards.update(f"has the `{key}` filter `{pattern}`" for pattern in patterns)
    if fence.budget and fence.budget.hard_stop:
        safeguards.add("stops the run when its budget is exhausted (`hard_stop`)")
    if fence.mandatory:
        safeguards.add("is `mandatory`")
    return Authority(permits, tuple(limits.items()), frozenset(safeguards))


def get_default_limit(name: str) -> float:
    """Return the value of the limit `name` where a file does not set it."""
    if name == "resources.memory":
        return DEFAULT_RESOURCE_LIMITS.get_memory_bytes()
    return DEFAULT_MAX_PROCESSES if name == "resources.processes" else inf


def _iter_limits(context: AnalysisContext, task: Task) -> Iterator[tuple[str, float]]:
    bounds, verb = get_upper_bounds(context), task.verb
    iteration_count = task.loop.max_iterations if task.loop else 1
    yield "loop.max_iterations", iteration_count
    yield "for_each.max_items", bounds.get_max_executions(task) / iteration_count
    yield "retry.max_attempts", task.retry.max_attempts if task.retry else 1
    yield "timeout", task.timeout or inf
    if task.for_each:
        yield "for_each.deadline", task.for_each.deadline or inf

    def get_limit(value: TemplatedValue, default: float = inf) -> float:
        return default if value is None else bounds.get_max_number(task, value)

    if isinstance(verb, Infer | Agent):
        yield "max_tokens", get_limit(verb.max_tokens)
    if isinstance(verb, Agent):
        yield "max_turns", get_limit(verb.max_turns, DEFAULT_MAX_TURNS)
        yield "max_tokens_total", get_limit(verb.max_tokens_total)


def _iter_preconditions(context: AnalysisContext, task: Task) -> Iterator[str]:
    """Yield what must come before an external effect of `task`."""
    if get_effects(context)[task.name].is_external:
        if get_approvals(context).is_gated(task.name):
            yield PERSON_GATE
        check_counts = Counter(kind for _, kind in _get_upstream_checks(context)[task.name])
        for kind, count in check_counts.items():
            yield f"follows a {kind}"
            yield from (f"follows {number} {kind}s" for number in range(2, count + 1))
        if task.when is not True:
            yield "has a `when` condition"


@cached_analysis
def _get_upstream_checks(context: AnalysisContext) -> dict[str, frozenset[tuple[str, str]]]:
    """Return, by task, the name and kind of each check that cancels it by failing, and that cannot be bypassed."""
    checks: dict[str, frozenset[tuple[str, str]]] = dict.fromkeys(context.workflow.tasks, frozenset())
    for task in context.sorted_tasks:
        for edge in task.edges:
            producer = context.workflow.tasks.get(edge.producer)
            if producer and edge.accepted_statuses.isdisjoint(("failure", "cancelled")):
                checks[task.name] |= checks[producer.name]
                if producer.when is True or "skipped" not in edge.accepted_statuses:
                    checks[task.name] |= {(producer.name, kind) for kind in _iter_check_kinds(producer)}
    return checks


def _iter_check_kinds(task: Task) -> Iterator[str]:
    if isinstance(task.verb, InvokeTool) and task.verb.tool in _CHECK_TOOLS and task.on_error is None:
        yield f"`{task.verb.tool}` task"
    if task.fence.mandatory:
        yield "`mandatory` task"


def _iter_own_safeguards(context: AnalysisContext, task: Task) -> Iterator[str]:
    if gate := get_gates(context).get(task.name):
        if gate.requires_person:
            yield "needs a person's answer"
        if gate.risk == "high":
            yield "has `risk: high`"
        if gate.is_confirmation and gate.default in (None, False):
            yield "counts no answer as a refusal"
    if task.for_each and task.for_each.once_by is not None:
        yield "handles each item only once (`once_by`)"


def _iter_supervision(context: AnalysisContext, task: Task) -> Iterator[str]:
    """Yield the rules that can stop `task`."""
    for supervisor in context.workflow.fence.supervisors:
        if any(fnmatchcase(task.name, pattern) for pattern in supervisor.owns):
            for rule in supervisor.rules:
                if rule.do in ("pause", "stop", "decide"):
                    yield f"has a supervisor that does `{rule.do}` {_describe_trigger(rule)}"


def _iter_powers(supervisor: Supervisor) -> Iterator[str]:
    for pattern in supervisor.owns:
        directives = (directive for directive in supervisor.may if directive not in ("pause", "stop"))
        yield from (f"let a supervisor `{directive}` the tasks `{pattern}`" for directive in directives)
        for rule in supervisor.rules:
            if rule.do not in ("pause", "stop"):
                action = f"answer {_format_value(rule.value)} for" if rule.do == "answer" else f"`{rule.do}`"
                yield f"let a supervisor {action} the tasks `{pattern}` {_describe_trigger(rule)}"


def _describe_trigger(rule: SupervisorRule) -> str:
    condition = "" if rule.when is True else f" when {_format_value(rule.when)}"
    return f"on `{rule.watch}` after {rule.after:g}{condition}"


def _format_value(value: TemplatedValue) -> str:
    def format_template(template: Template) -> str:
        return "".join(part if isinstance(part, str) else format_expression(part) for part in template.parts)

    return f"`{format_as_text(map_templates(value, format_template))}`"
