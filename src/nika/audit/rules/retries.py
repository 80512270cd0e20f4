"""A `retry:` does not repeat a request that changes something, unless the server can recognize the repetition."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.language.findings import Finding, Hint, downgrade_unless_portable
from nika.language.model import InvokeTool, Task
from nika.language.yaml_tree import find_span

_UNSAFE_METHODS = ("POST", "PUT", "PATCH", "DELETE")


def check_retries(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report each `retry:` on such a `nika:fetch`. It is a hint, since only `on_codes` repeats the request."""
    for name, task in context.workflow.tasks.items():
        if task.retry and task.retry.max_attempts > 1 and (method := _find_keyless_method(task)):
            detail = f"A {method} that fails may still have taken effect, so `retry` cannot safely send it again."
            fix = "Add an `Idempotency-Key` header, or remove `retry`."
            finding = Finding("NIKA-SEC-016", detail, find_span(task.node, "retry", key=True), name, fix)
            yield downgrade_unless_portable(finding, portable=context.portable)


def _find_keyless_method(task: Task) -> str | None:
    """Return the literal method of a `nika:fetch` that has an effect and certainly no idempotency key."""
    match task.verb:
        case InvokeTool(tool="nika:fetch", args={"method": str(method), **args}) if method.upper() in _UNSAFE_METHODS:
            headers = args.get("headers", {})
            if isinstance(headers, dict) and "idempotency-key" not in map(str.lower, headers):
                return method.upper()
    return None
