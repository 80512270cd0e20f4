"""Computes the worst-case cost of a run's model calls.

Invariants: whatever is unknown counts as unbounded or unpriced, never as zero. Input counts one token per byte of the
request, which no tokenizer exceeds, and never more than the model's context window.
"""

from math import inf
from typing import Any

from msgspec import Struct, structs

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effects import match_builtin_tools, select_mcp_patterns
from nika.audit.model_uses import ModelUse, get_model_uses
from nika.audit.report import Cost
from nika.audit.size_bounds import measure_json_bytes, multiply_bounds
from nika.audit.upper_bounds import UpperBounds, get_upper_bounds
from nika.catalog.capabilities import get_output_limit
from nika.catalog.prices import Price, get_context_window, get_price
from nika.catalog.providers import PROVIDERS
from nika.catalog.token_allowances import (
    IMAGE_ALLOWANCE,
    MAX_PDF_PAGES,
    MESSAGE_ALLOWANCE,
    REPAIR_BYTES,
    TOOLS_ALLOWANCE,
)
from nika.catalog.tools.decisions import compute_usage_bound, get_output_token_limit
from nika.language.classification import is_decision_model
from nika.language.directives import find_supervisor
from nika.language.model import (
    DEFAULT_MAX_TOKENS,
    DEFAULT_MAX_TURNS,
    MAX_SCHEMA_REPAIRS,
    MAX_SUPERVISOR_CALLS,
    MAX_SUPERVISOR_OUTPUT_TOKENS,
    MAX_SUPERVISOR_PROMPT_BYTES,
    MAX_SUPERVISOR_RETRIES,
    Agent,
    Budget,
    Infer,
    InvokeTool,
    Supervisor,
    Task,
)
from nika.language.templates import Template, TemplatedValue
from nika.language.types import to_json_schema

_REQUEST_OVERHEAD_BYTES = 256  # of a request, apart from its messages and schema
_CLASSIFY_OVERHEAD_BYTES = 512 + TOOLS_ALLOWANCE  # the instruction, the `none` option and the schema
_RETOKENIZATION_FACTOR = 4  # a model's own answer, sent back to it, may be tokenized differently
_ESTIMATED_BYTES_PER_TOKEN = 3  # the maximum that the ledger assumes when it reserves input tokens
_TOP_TIER_TOKENS = 10**9  # above every price tier
_MAX_PRICEABLE_TOKENS = 1e18
_ZERO_PRICE = Price(0, 0)


class _CostBound(Struct, frozen=True):
    """An upper bound on the cost of some model calls."""

    usd: float = 0.0
    max_call_usd: float = 0.0
    max_token_usd: float = 0.0
    unbounded_reason: str = ""  # the missing limit, if `usd` is infinite
    unpriced_model: str = ""  # a model with no price; a budget may still bound its cost
    is_complete: bool = True  # False if `usd` omits an unpriced model

    def __add__(self, other: _CostBound) -> _CostBound:
        return _CostBound(
            self.usd + other.usd,
            max(self.max_call_usd, other.max_call_usd),
            max(self.max_token_usd, other.max_token_usd),
            self.unbounded_reason or other.unbounded_reason,
            self.unpriced_model or other.unpriced_model,
            self.is_complete and other.is_complete,
        )

    @property
    def is_finite(self) -> bool:
        return self.is_complete and self.usd < inf

    def merge_alternative(self, other: _CostBound) -> _CostBound:
        """Return the bound when either `self` or `other` happens, but not both."""
        return structs.replace(self + other, usd=max(self.usd, other.usd))

    def multiply(self, factor: float, reason_if_infinite: str = "") -> _CostBound:
        """Return the bound of `factor` repetitions. `reason_if_infinite` names the limit that `factor` is missing."""
        if not factor or self == _CostBound():
            return _CostBound()
        reason = self.unbounded_reason or (reason_if_infinite if factor == inf else "")
        return structs.replace(self, usd=multiply_bounds(self.usd, factor), unbounded_reason=reason)

    def apply_budget(self, budget: Budget | None) -> _CostBound:
        """Return the bound when `budget` also limits the calls."""
        if budget is None:
            return self
        limits = [inf if budget.cost_usd is None else budget.cost_usd]
        if self.is_complete:
            limits.append(self.usd)
            if budget.tokens is not None:
                limits.append(multiply_bounds(budget.tokens, self.max_token_usd))
            if budget.model_calls is not None:
                limits.append(multiply_bounds(budget.model_calls, self.max_call_usd))
        if min(limits) == inf:
            return self if budget.tokens is None else structs.replace(self, unbounded_reason="")
        return structs.replace(self, usd=min(limits), unbounded_reason="", is_complete=True)


def compute_cost_ceiling(context: AnalysisContext) -> Cost:
    """Return the worst-case cost of the workflow and its children, under its budgets and `--max-cost-usd`."""
    bounds = _bound_tasks(context)
    total = sum(bounds.values(), _CostBound())
    run_budget = None if context.max_cost_usd is None else Budget(cost_usd=context.max_cost_usd)
    ceiling = _bound_workflow(context).apply_budget(run_budget)
    has_ceiling = ceiling.is_finite and not ceiling.unbounded_reason
    return Cost(
        ceiling_usd=ceiling.usd if has_ceiling else None,
        unbounded={name: bound.unbounded_reason for name, bound in bounds.items() if bound.unbounded_reason},
        unpriced={name: bound.unpriced_model for name, bound in bounds.items() if bound.unpriced_model},
        tasks={name: bound.usd for name, bound in bounds.items() if bound.is_finite},
        by_budget=has_ceiling and (ceiling.usd < total.usd or not total.is_complete),
    )


@cached_analysis
def _bound_workflow(context: AnalysisContext) -> _CostBound:
    return sum(_bound_tasks(context).values(), _CostBound()).apply_budget(context.workflow.fence.budget)


@cached_analysis
def _bound_tasks(context: AnalysisContext) -> dict[str, _CostBound]:
    """Return the bound of each task and each supervisor that calls a model."""
    tasks = context.workflow.tasks
    bounds: dict[str, _CostBound] = {}
    for use in get_model_uses(context):
        caller = use.caller
        if isinstance(caller, Supervisor):
            name, bound = f"supervisor {caller.name}", _bound_supervisor(context, use)
        else:
            name, bound = caller.name, _bound_execution(context, use, caller)
        bounds[name] = bounds.get(name, _CostBound()).merge_alternative(bound)
    for name, child in context.children.items():
        bounds[name] = _bound_workflow(child).multiply(_get_max_attempts(context, tasks[name]))
    for name, bound in bounds.items():
        if task := tasks.get(name):
            max_executions = get_upper_bounds(context).get_max_executions(task)
            bounds[name] = bound.multiply(max_executions, "no `for_each.max_items`").apply_budget(task.fence.budget)
    return bounds


def _get_max_attempts(context: AnalysisContext, task: Task) -> float:
    supervisor = find_supervisor(context.workflow, task.name)
    supervisor_retries = MAX_SUPERVISOR_RETRIES if supervisor and "retry" in supervisor.may else 0
    return multiply_bounds(task.retry.max_attempts if task.retry else 1, 1 + supervisor_retries)


def _get_max_token_price(price: Price) -> float:
    """Return the maximum price of one budgeted token. The provider may bill one estimated input token as several."""
    input_usd = price.compute_cost(_TOP_TIER_TOKENS, 0)
    output_usd = price.compute_cost(_TOP_TIER_TOKENS, _TOP_TIER_TOKENS) - input_usd
    return max(_ESTIMATED_BYTES_PER_TOKEN * input_usd, output_usd) / _TOP_TIER_TOKENS


def _bound_call(context: AnalysisContext, use: ModelUse, input_tokens: float, output_tokens: float) -> _CostBound:
    reason = "no `max_tokens`" if output_tokens == inf else ""
    model = use.model if use.is_constant else None
    price = get_price(model, context.project.prices) if model else None
    if price is None and model and model.startswith("embedded/"):  # it runs in this process
        price = _ZERO_PRICE
    if model is None or price is None:
        label = "no model" if use.is_missing else model or "a model chosen at run time"
        return _CostBound(unbounded_reason=reason, unpriced_model=label, is_complete=False)
    max_token_usd = _get_max_token_price(price)
    if not max_token_usd:
        return _CostBound()
    input_tokens = min(input_tokens, get_context_window(model) or inf)
    if input_tokens == inf:
        reason = reason or "a prompt of unknown size"
    if (provider := PROVIDERS.get(model.partition("/")[0])) and not provider.limits_reasoning_tokens:
        reason = reason or f"{provider.title} does not limit reasoning tokens"
    is_unbounded = reason or input_tokens + output_tokens > _MAX_PRICEABLE_TOKENS
    usd = inf if is_unbounded else price.compute_cost(int(input_tokens), int(output_tokens))
    return _CostBound(usd, usd, max_token_usd, reason)


def _bound_supervisor(context: AnalysisContext, use: ModelUse) -> _CostBound:
    input_tokens = MAX_SUPERVISOR_PROMPT_BYTES + 2 * MESSAGE_ALLOWANCE + _REQUEST_OVERHEAD_BYTES + TOOLS_ALLOWANCE
    return _bound_call(context, use, input_tokens, MAX_SUPERVISOR_OUTPUT_TOKENS).multiply(MAX_SUPERVISOR_CALLS)


def _bound_execution(context: AnalysisContext, use: ModelUse, task: Task) -> _CostBound:
    """Return the bound of one execution of the verb of `task`, with its retries."""
    attempts = _get_max_attempts(context, task)
    match task.verb:
        case Agent() as verb if not use.is_indirect:
            return _bound_agent(context, use, task, verb, attempts)
        case Infer() as verb:
            return _bound_infer(context, use, task, verb).multiply(attempts)
        case InvokeTool() as verb:
            return _bound_decision(context, use, task, verb, attempts)
    return _bound_call(context, use, 0, 0)


def _bound_decision(
    context: AnalysisContext, use: ModelUse, task: Task, verb: InvokeTool, attempts: float
) -> _CostBound:
    args = context.constant_evaluator.evaluate_value(task, verb.args)
    request = compute_usage_bound(verb.tool, {**args, "input": ""}, use.model)
    upper_bounds, batch = get_upper_bounds(context), verb.args.get("inputs")
    if batch is None:
        call_count, input_bytes = 1.0, upper_bounds.get_max_bytes(task, verb.args.get("input"))
    else:  # the model may have to answer every input
        call_count, input_bytes = upper_bounds.get_max_length(task, batch), upper_bounds.get_max_item_bytes(task, batch)
    input_tokens = inf
    if request.prompt_bytes is not None and all(
        is_fully_known(value) for name, value in args.items() if name not in ("input", "inputs", "agreement")
    ):
        input_tokens = request.prompt_bytes + TOOLS_ALLOWANCE + 2 * input_bytes
    return (
        _bound_call(context, use, input_tokens, request.output_tokens)
        .multiply(call_count)
        .multiply(request.calls * attempts)
    )


def _bound_infer(context: AnalysisContext, use: ModelUse, task: Task, verb: Infer) -> _CostBound:
    upper_bounds = get_upper_bounds(context)
    output_tokens = upper_bounds.get_max_number(task, verb.max_tokens)
    if verb.max_tokens is None and _has_token_or_cost_budget(context, task):
        output_tokens = DEFAULT_MAX_TOKENS
    if isinstance(verb.thinking, dict) and "budget_tokens" in verb.thinking:
        output_tokens += upper_bounds.get_max_number(task, verb.thinking["budget_tokens"])
    schema = verb.schema if verb.schema is not None or task.returns is None else to_json_schema(task.returns)
    input_tokens = _bound_first_request(upper_bounds, task, verb, schema)
    if verb.classify:  # the options are in the prompt, and their keys are in the schema too
        input_tokens += 3 * upper_bounds.get_max_bytes(task, verb.classify.options) + _CLASSIFY_OVERHEAD_BYTES
        if use.model and is_decision_model(use.model):
            return _bound_call(context, use, input_tokens, get_output_token_limit(1))
    # Each schema repair resends the answer, followed by the validation errors.
    repair_tokens = _RETOKENIZATION_FACTOR * output_tokens + REPAIR_BYTES + 2 * MESSAGE_ALLOWANCE
    bound = _bound_call(context, use, input_tokens, output_tokens)
    for repair_count in range(1, 1 + (0 if schema is None and verb.classify is None else MAX_SCHEMA_REPAIRS)):
        bound += _bound_call(context, use, input_tokens + repair_count * repair_tokens, output_tokens)
    return bound


def _bound_first_request(upper_bounds: UpperBounds, task: Task, verb: Infer, schema: Any) -> float:
    max_bytes = _REQUEST_OVERHEAD_BYTES + 2 * MESSAGE_ALLOWANCE + _bound_tool_definitions(verb.propose or ())
    max_bytes += upper_bounds.get_max_bytes(task, verb.prompt) + upper_bounds.get_max_bytes(task, verb.system)
    if schema is not None:
        max_bytes += measure_json_bytes(schema) + TOOLS_ALLOWANCE
    if verb.vision:
        max_bytes += IMAGE_ALLOWANCE * (
            sum(map(_bound_page_count, verb.vision)) if isinstance(verb.vision, list) else inf
        )
    return max_bytes


def _bound_page_count(entry: TemplatedValue) -> int:
    """Return how many images an entry of `vision` may count as. Only a file whose name ends in `.pdf` has pages."""
    if not isinstance(entry, dict):
        return MAX_PDF_PAGES
    path = entry.get("path", "")
    ending = path.parts[-1] if isinstance(path, Template) else path
    has_known_suffix = isinstance(ending, str) and (ending is path or "." in ending)
    return 1 if has_known_suffix and not str(ending).lower().endswith(".pdf") else MAX_PDF_PAGES


def _bound_tool_definitions(patterns: tuple[str, ...]) -> float:
    if select_mcp_patterns(patterns):  # a server's definitions are unknown until it starts
        return inf
    sizes = [
        _REQUEST_OVERHEAD_BYTES + measure_json_bytes([tool.description, tool.returns, tool.parameters])
        for tool in match_builtin_tools(patterns)
    ]
    return sum(sizes) + (TOOLS_ALLOWANCE if sizes else 0)


def _has_token_or_cost_budget(context: AnalysisContext, task: Task) -> bool:
    budgets = filter(None, (task.fence.budget, context.workflow.fence.budget))
    return any(budget.cost_usd is not None or budget.tokens is not None for budget in budgets)


def _bound_agent(context: AnalysisContext, use: ModelUse, task: Task, verb: Agent, attempts: float) -> _CostBound:
    """Return the lower of two bounds: a full context window in each turn, and `max_tokens_total` over all attempts."""
    upper_bounds = get_upper_bounds(context)
    total_tokens = upper_bounds.get_max_number(task, verb.max_tokens_total)
    is_budgeted = total_tokens < inf or _has_token_or_cost_budget(context, task)
    max_turns = DEFAULT_MAX_TURNS if verb.max_turns is None else upper_bounds.get_max_number(task, verb.max_turns)
    output_tokens = upper_bounds.get_max_number(task, verb.max_tokens)
    if verb.max_tokens is None and is_budgeted:
        output_tokens = (use.model and get_output_limit(use.model)) or DEFAULT_MAX_TOKENS
    turn = _bound_call(context, use, inf, min(total_tokens, output_tokens))
    all_turns = turn.multiply(multiply_bounds(max_turns, attempts), "no fixed `max_turns`")
    if total_tokens == inf:
        reason = "no `max_tokens_total`" if all_turns.unbounded_reason else ""
        return structs.replace(all_turns, unbounded_reason=reason)
    smallest_call = _bound_call(context, use, 1, 1)
    usd = min(multiply_bounds(total_tokens, smallest_call.max_token_usd), all_turns.usd)
    if smallest_call.unbounded_reason:
        usd = inf
    return structs.replace(smallest_call, usd=usd, max_call_usd=min(usd, turn.usd))
