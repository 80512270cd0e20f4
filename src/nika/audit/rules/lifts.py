"""A fetch of executable content needs a `lift:` that says why it is safe, and every lift must have an effect."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import ResourceAccess, get_effects
from nika.language.findings import Finding
from nika.language.hosts import classify_code_url
from nika.language.model import InvokeWorkflow, Lift, Task
from nika.language.yaml_tree import find_span


def check_lifts(context: AnalysisContext) -> Iterator[Finding]:
    """Report fetches of code that have no `data-as-code` lift, and lifts of a law that would not apply."""
    for name, effects in get_effects(context).items():
        task = context.workflow.tasks[name]
        is_fetch = "nika:fetch" in effects.tools and not isinstance(task.verb, InvokeWorkflow)
        requests = [access for access in effects.accesses if access.mode == "net"] if is_fetch else []
        if requests and not any(lift.law == "data-as-code" for lift in task.lifts):
            yield from _check_code_fetches(task, requests)
        for index, lift in enumerate(task.lifts):
            if reason := _describe_unused_lift(context, task, lift, requests):
                span = find_span(task.node, "lift", index, "law")
                yield Finding("NIKA-AUTH-011", f"This lift does nothing: {reason}.", span, name, "Remove it.")


def _check_code_fetches(task: Task, requests: list[ResourceAccess]) -> Iterator[Finding]:
    for request in requests:
        url = request.exact_target
        if url and not request.is_deferred and (code_kind := classify_code_url(url)):
            yield Finding(
                "NIKA-SEC-008",
                f"`{url}` names code ({code_kind}), which runs when it is loaded.",
                find_span(task.node, *request.key_path),
                task.name,
                'If nothing will load it, add `lift: [{law: data-as-code, because: "…"}]`. '
                "Otherwise get it with `exec:`, under a program permit.",
            )


def _describe_unused_lift(
    context: AnalysisContext, task: Task, lift: Lift, requests: list[ResourceAccess]
) -> str | None:
    """Return why `lift` has no effect, or None if it may have one."""
    if lift.law == "data-as-code":
        if any(
            not request.exact_target or request.inputs or classify_code_url(request.exact_target)
            for request in requests
        ):
            return None
        return "the URL does not name code" if requests else "the task fetches nothing"
    lifted_prefix = f"{lift.source}."
    for source in context.data_flow.find_verb_sources(task):
        prefixes = (f"{step}." for step in source.steps)
        is_lifted = any(prefix.startswith(lifted_prefix) or lifted_prefix.startswith(prefix) for prefix in prefixes)
        if is_lifted and source.root in ("inputs", "tasks"):
            return None
    return f"no untrusted `{lift.source}` reaches an argument of the task"
