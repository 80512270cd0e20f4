"""A value that the run is certain to reject. The specification leaves these to the run, so they are only hints."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.model_uses import get_model_uses
from nika.audit.reference_types import get_hint_types, get_inferred_types
from nika.audit.template_fields import get_bare_reference, iter_template_values
from nika.language.findings import Hint
from nika.language.model import Agent, ForEach, Infer, Task
from nika.language.templates import Template, TemplatedValue, iter_references
from nika.language.types import STRING, UNKNOWN, Array, Scalar, Type, describe_type, get_union_members
from nika.language.yaml_tree import find_span

_RULE = "sure-failure"
_PARSE_TEXT_FIX = (
    "To get data from text: `schema:` on a model, `decode: json` on a program, `nika:convert` after a read; "
    "for its lines, `.split('\\n')`."
)
_NUMERIC_KEYS = {Infer: ("max_tokens", "temperature"), Agent: ("max_turns", "max_tokens_total", "temperature")}


def check_static_failure(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at paths into plain text, misspelled models, and mistyped `for_each` items and numeric settings."""
    yield from _check_paths_into_text(context)
    yield from _check_model_spelling(context)
    for task in context.workflow.tasks.values():
        if task.for_each:
            yield from _check_items(context, task, task.for_each)
        for key in _NUMERIC_KEYS.get(type(task.verb), ()):
            value_type = _get_static_type(context, task, getattr(task.verb, key))
            if not any(map(_can_be_number, get_union_members(value_type))):
                span = find_span(task.node, task.verb.keyword, key)
                detail = f"`{key}` needs a number, and this is of type {describe_type(value_type)}."
                yield Hint(_RULE, detail, span, task.name, "Give it one `${{ }}` whose value is a number.")


def _check_items(context: AnalysisContext, task: Task, for_each: ForEach) -> Iterator[Hint]:
    items, span = for_each.items, find_span(task.node, "for_each", "items")
    items_type = _get_static_type(context, task, items)
    if not any(member == UNKNOWN or isinstance(member, Array) for member in get_union_members(items_type)):
        detail = f"`for_each` needs a list, and this is of type {describe_type(items_type)}."
        is_text_value = items_type == STRING and get_bare_reference(items)
        fix = _PARSE_TEXT_FIX if is_text_value else "Give it one `${{ }}` whose value is a list."
        yield Hint(_RULE, detail, span, task.name, fix)
    elif isinstance(items, list) and for_each.max_items and len(items) > for_each.max_items:
        detail = f"There are {len(items)} items and `max_items` is {for_each.max_items}, so none would run."
        yield Hint(_RULE, detail, span, task.name, "Raise `max_items`.")


def _check_paths_into_text(context: AnalysisContext) -> Iterator[Hint]:
    types = get_hint_types(context)
    for task, value in iter_template_values(context.workflow) if types else ():
        for reference in iter_references(value):
            accesses_member = len(reference.path) > (2 if reference.root == "tasks" else 1) or reference.root == "item"
            error = accesses_member and types.resolve_reference(reference, task).error
            # A path that fails under the inferred types is already an error.
            if error and not get_inferred_types(context).resolve_reference(reference, task).error:
                yield Hint(_RULE, error, reference.span, task.name if task else None, _PARSE_TEXT_FIX)


def _check_model_spelling(context: AnalysisContext) -> Iterator[Hint]:
    """A name that is not in the catalog may be a new model, but hardly if it differs from one only in punctuation."""
    for model, use in {use.model: use for use in get_model_uses(context) if use.model and "/" in use.model}.items():
        from nika.catalog.prices import find_canonical_name, get_price

        if get_price(model, context.project.prices) is None and (catalog_name := find_canonical_name(model)):
            detail = f"The catalog has no model `{model}`. Did you mean `{catalog_name}`?"
            yield Hint(_RULE, detail, use.get_span(context), fix="If it does exist, give its price in nika.yaml.")


def _can_be_number(value_type: Type) -> bool:
    return value_type == UNKNOWN or (isinstance(value_type, Scalar) and value_type.name in ("integer", "number"))


def _get_static_type(context: AnalysisContext, task: Task, value: TemplatedValue) -> Type:
    if reference := get_bare_reference(value):
        return get_hint_types(context).resolve_reference(reference, task).type
    if isinstance(value, Template) and value.sole_expression is None:
        return STRING
    return get_hint_types(context).infer_computed_type(value, task)
