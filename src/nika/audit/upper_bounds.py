"""Upper bounds on the bytes that a value adds to a request, and on how often a task runs. `inf` means unbounded."""

from collections.abc import Iterator
from math import inf
from typing import Any

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.size_bounds import (
    MAX_FINITE,
    SCALAR_BYTES,
    ExpressionBounds,
    SizeBound,
    bound_instance,
    bound_quoted,
    get_max_items,
    get_subschema,
    measure_json_bytes,
    multiply_bounds,
)
from nika.audit.template_fields import get_bare_reference
from nika.language.expressions.syntax_tree import Expression, Reference
from nika.language.findings import FILE_START
from nika.language.model import METADATA_FIELDS, Agent, Infer, InvokeTool, InvokeWorkflow, Loop, Task, Workflow
from nika.language.templates import Template, TemplatedValue
from nika.language.types import to_json_schema

# One token of an answer counts as this many in the next prompt, which another model may tokenize.
_OUTPUT_TOKEN_EXPANSION = 16
_PROPOSAL_BYTES = 1000  # the structure around the tool calls that a model proposes
_MAX_DEPTH = 16
_MAX_SIMULATED_ITERATIONS = 256  # of a loop and those in it; a value that still grows is unbounded

# The maximum bytes of a value, under the empty path, and of those of its fields that have a bound of their own.
type _SizeBounds = dict[tuple[str | int, ...], float]


@cached_analysis
def get_upper_bounds(context: AnalysisContext) -> UpperBounds:
    """Return the bounds in the workflow of `context`. Those in an inline workflow hold in every call of it."""
    if context.caller is None:
        return UpperBounds(context)
    return UpperBounds(context, get_upper_bounds(context.caller[0]))


class UpperBounds:
    """Bounds that hold for any inputs, since a caller can replace a default. Computed in one topological pass."""

    def __init__(
        self, context: AnalysisContext, caller_bounds: UpperBounds | None = None, steps: Iterator[int] | None = None
    ) -> None:
        """Compute the bounds.

        Args:
            context: The workflow.
            caller_bounds: For an inline workflow, the bounds in the workflow around it.
            steps: The simulated iterations that are left, if this is computed within one of an enclosing loop.
        """
        self._context = context
        self._workflow = context.workflow
        self._evaluator = context.constant_evaluator
        self._caller_bounds = caller_bounds
        self._enclosing_steps = steps
        self._max_items: dict[str, float] = {}
        self._previous_sizes: dict[str, _SizeBounds] = {}  # of `loop.previous`, in any iteration
        self._output_sizes: dict[str, _SizeBounds] = {}
        for task in context.sorted_tasks:
            self._max_items[task.name] = self._compute_max_items(task)
            self._output_sizes[task.name] = self._compute_output_sizes(task)

    def get_max_executions(self, task: Task) -> float:
        """Return how many times one run of the workflow can execute the verb of `task`, not counting retries."""
        return multiply_bounds(self._max_items.get(task.name, inf), task.loop.max_iterations if task.loop else 1)

    def get_max_number(self, task: Task, value: TemplatedValue) -> float:
        """Return the largest number that `value`, a limit such as `max_tokens`, can evaluate to."""
        data = self._evaluator.evaluate_value(task, value)
        if type(data) in (int, float):
            return max(0.0, float(min(data, MAX_FINITE)))
        schema = self._find_schema(task, value)
        maximum = schema.get("maximum") if isinstance(schema, dict) else None
        return float(min(maximum, MAX_FINITE)) if isinstance(maximum, int | float) else inf

    def get_max_bytes(self, task: Task | None, value: TemplatedValue, depth: int = 0) -> float:
        """Return the maximum bytes that `value` adds to a request. `depth` counts the references followed so far."""
        if isinstance(value, Template):
            return sum(
                measure_json_bytes(part)
                if isinstance(part, str)
                else self._bound_expression(task, part, depth).max_bytes
                for part in value.parts
            )
        if isinstance(value, dict):
            return 4 + sum(
                measure_json_bytes([key]) + bound_quoted(self.get_max_bytes(task, item, depth))
                for key, item in value.items()
            )
        if isinstance(value, list | tuple):
            return 4 + sum(1 + bound_quoted(self.get_max_bytes(task, item, depth)) for item in value)
        return 0 if value is None else measure_json_bytes(value)

    def get_max_length(self, task: Task, value: TemplatedValue) -> float:
        """Return the maximum number of items of the list `value`."""
        items = self._evaluator.evaluate_value(task, value)
        length = len(items) if isinstance(items, list) else get_max_items(self._find_schema(task, value))
        if length == inf and isinstance(value, Template) and value.sole_expression:
            return self._bound_expression(task, value.sole_expression).max_items
        return length

    def get_max_item_bytes(self, task: Task, value: TemplatedValue, depth: int = 0) -> float:
        """Return the maximum bytes that one item of the list `value` adds to a request."""
        items = self._evaluator.evaluate_value(task, value)
        if isinstance(items, list) and is_fully_known(items):
            return max(map(measure_json_bytes, items), default=0)
        if isinstance(value, Template) and (expression := value.sole_expression):
            return self._bound_expression(task, expression, depth).bound_item().max_bytes
        return self.get_max_bytes(task, value, depth)

    def _bound_expression(self, task: Task | None, expression: Expression, depth: int = 0) -> SizeBound:
        def evaluate(operand: Expression) -> Any:
            return self._evaluator.evaluate_value(task, Template((operand,), FILE_START, ()))

        def bound_reference(reference: Reference) -> SizeBound:
            if depth > _MAX_DEPTH:
                return SizeBound(inf)
            is_binding = task and reference.root == "with" and len(reference.path) == 1
            binding = task.bindings.get(str(reference.path[0])) if task and is_binding else None
            if isinstance(binding, Template) and binding.sole_expression:
                return self._bound_expression(task, binding.sole_expression, depth + 1)
            schema = self._find_schema(task, Template((reference,), reference.span, ()))
            return bound_instance(schema, self._bound_reference(task, reference, depth + 1))

        return ExpressionBounds(evaluate, bound_reference).bound_expression(expression)

    def _bound_reference(self, task: Task | None, reference: Reference, depth: int) -> float:
        if captured := self._resolve_captured(reference):
            caller_bounds, caller, value = captured
            return caller_bounds.get_max_bytes(caller, value, depth)
        name = str(reference.path[0]) if reference.path else ""
        match reference.root:
            case "index":
                return SCALAR_BYTES
            case "const":
                return measure_json_bytes(self._workflow.const)
            case "loop" if name == "index":
                return SCALAR_BYTES
            case "loop" if task and name == "previous":
                return _get_size(self._previous_sizes.get(task.name), reference.path[1:])
            case "with" if task and name in task.bindings:
                return self.get_max_bytes(task, task.bindings[name], depth)
            case "item" if task and task.for_each:
                return self.get_max_item_bytes(task, task.for_each.items, depth)
            case "tasks" if len(reference.path) > 1 and name in self._workflow.tasks:
                field = reference.path[1]
                if field in METADATA_FIELDS:
                    return SCALAR_BYTES
                return _get_size(self._output_sizes.get(name), reference.path[2:]) if field == "output" else inf
        return inf

    def _resolve_captured(self, reference: Reference) -> tuple[UpperBounds, Task, Template] | None:
        """If `reference` is to a value that an inline workflow takes from its caller, return the caller's form."""
        if self._caller_bounds is None or self._context.caller is None or reference.root != "inputs":
            return None
        caller = self._context.caller[1]
        args = caller.verb.args if isinstance(caller.verb, InvokeWorkflow) else {}
        if not (reference.path and (source := get_bare_reference(args.get(reference.path[0])))):
            return None
        resolved = Reference(source.root, source.path + reference.path[1:], reference.span)
        return self._caller_bounds, caller, Template((resolved,), resolved.span, (resolved,))

    def _compute_max_items(self, task: Task) -> float:
        if task.when is False:
            return 0
        for_each = task.for_each
        if for_each is None:
            return 1
        return min(self.get_max_length(task, for_each.items), inf if for_each.max_items is None else for_each.max_items)

    def _compute_output_sizes(self, task: Task) -> _SizeBounds:
        if task.loop:
            sizes = self._compute_loop_sizes(task, task.loop)
        else:
            sizes = self._compute_verb_sizes(task, self._enclosing_steps)
        if task.on_error:
            sizes = _merge_sizes(sizes, self._compute_value_sizes(task, task.on_error.recover))
        return _bound_list(self._max_items[task.name], sizes) if task.for_each else sizes

    def _compute_loop_sizes(self, task: Task, loop: Loop) -> _SizeBounds:
        """Feed the bounds of the verb's result back as those of `loop.previous`, until they no longer grow."""
        steps = self._enclosing_steps or iter(range(_MAX_SIMULATED_ITERATIONS))
        previous = self._compute_value_sizes(task, loop.initial)
        for iteration_count, _ in enumerate(steps, 1):
            self._previous_sizes[task.name] = previous
            sizes = self._compute_verb_sizes(task, steps)
            next_previous = _merge_sizes(previous, sizes)
            if next_previous == previous or iteration_count == loop.max_iterations:
                break
            previous = next_previous
        else:
            self._previous_sizes[task.name] = {(): inf}
            sizes = self._compute_verb_sizes(task, steps)
        return _bound_list(loop.max_iterations, sizes) if loop.collect else sizes

    def _compute_verb_sizes(self, task: Task, steps: Iterator[int] | None) -> _SizeBounds:
        match task.verb:
            case Infer(max_tokens=max_tokens, propose=propose):
                proposal_bytes = _PROPOSAL_BYTES if propose else 0
                return {(): _OUTPUT_TOKEN_EXPANSION * self.get_max_number(task, max_tokens) + proposal_bytes}
            case Agent(max_tokens_total=max_tokens_total):
                return {(): _OUTPUT_TOKEN_EXPANSION * self.get_max_number(task, max_tokens_total)}
            case InvokeTool(tool="nika:value", args={"value": value}):
                return self._compute_value_sizes(task, value)
            case InvokeWorkflow(workflow=Workflow(is_inline=True, outputs=outputs)):
                child_bounds = UpperBounds(self._context.children[task.name], self, steps)
                return child_bounds._compute_value_sizes(None, {name: output.value for name, output in outputs.items()})
        return {(): inf}

    def _compute_value_sizes(self, task: Task | None, value: TemplatedValue) -> _SizeBounds:
        fields = value.items() if isinstance(value, dict) else ()
        return {
            (): self.get_max_bytes(task, value),
            **{(name,): self.get_max_bytes(task, item) for name, item in fields},
        }

    def _find_schema(self, task: Task | None, value: TemplatedValue, depth: int = 0) -> Any:
        """Return a JSON Schema that `value` is known to satisfy, or None."""
        reference = get_bare_reference(value)
        if reference is None or depth > _MAX_DEPTH:
            return None
        if captured := self._resolve_captured(reference):
            caller_bounds, caller, source = captured
            return caller_bounds._find_schema(caller, source, depth + 1)
        workflow, root, path = self._workflow, reference.root, reference.path
        name = str(path[0]) if path else ""
        if root == "inputs" and name in workflow.inputs and (input_type := workflow.inputs[name].type):
            return get_subschema(to_json_schema(input_type), path[1:])
        if root == "with" and task and name in task.bindings:
            return get_subschema(self._find_schema(task, task.bindings[name], depth + 1), path[1:])
        if root == "item" and task and task.for_each:
            return get_subschema(self._find_schema(task, task.for_each.items, depth + 1), (0, *path))
        if root == "tasks" and path[1:2] == ("output",) and name in workflow.tasks:
            return get_subschema(self._build_output_schema(workflow.tasks[name]), path[2:])
        return None

    def _build_output_schema(self, task: Task) -> Any:
        if task.on_error and task.on_error.action == "recover":
            return None
        schema = task.verb.schema if isinstance(task.verb, Infer | Agent) else None
        schema = to_json_schema(task.returns) if task.returns else schema
        if task.loop and task.loop.collect:
            schema = {"type": "array", "items": schema, "maxItems": task.loop.max_iterations}
        if task.for_each is None:
            return schema
        max_items = self._max_items.get(task.name, inf)
        return {"type": "array", "items": schema, **({} if max_items == inf else {"maxItems": int(max_items)})}


def _get_size(sizes: _SizeBounds | None, path: tuple[str | int, ...]) -> float:
    """Return the bound of the member at `path`, which is no larger than what holds it."""
    return inf if sizes is None else sizes.get(path[:1], sizes[()])


def _merge_sizes(first: _SizeBounds, second: _SizeBounds) -> _SizeBounds:
    """Return the bounds of a value that is within either `first` or `second`."""
    return {path: max(_get_size(first, path), _get_size(second, path)) for path in first | second}


def _bound_list(max_length: float, item_sizes: _SizeBounds) -> _SizeBounds:
    return {(): 4 + multiply_bounds(max_length, item_sizes[()] + SCALAR_BYTES)}
