"""The rules that only give hints, one topic per module. A run skips them, and never imports this package."""

from collections.abc import Callable, Iterable, Iterator

from nika.audit.context import AnalysisContext
from nika.audit.hints.broad_approvals import check_broad_approvals
from nika.audit.hints.code_injection import check_code_injection
from nika.audit.hints.first_iteration import check_first_iteration
from nika.audit.hints.media_tools import check_media_tools
from nika.audit.hints.missing_declarations import check_missing_model, check_missing_permits
from nika.audit.hints.missing_limits import check_missing_limits
from nika.audit.hints.native_first import check_native_first
from nika.audit.hints.no_effect import check_no_effect
from nika.audit.hints.plain_text import check_plain_text
from nika.audit.hints.preferred_syntax import check_preferred_syntax
from nika.audit.hints.private_keys import check_private_keys
from nika.audit.hints.schemas import check_schemas
from nika.audit.hints.static_failure import check_static_failure
from nika.audit.hints.unsupported_routes import check_unsupported_routes
from nika.audit.hints.unused_answers import check_unused_answers
from nika.audit.hints.unused_declarations import check_unused_declarations
from nika.language.findings import Hint

# Hints that start at the same position are reported in this order.
HINT_RULES: tuple[Callable[[AnalysisContext], Iterable[Hint]], ...] = (
    check_missing_permits,
    check_broad_approvals,
    check_missing_model,
    check_unused_answers,
    check_unused_declarations,
    check_missing_limits,
    check_media_tools,
    check_unsupported_routes,
    check_native_first,
    check_no_effect,
    check_preferred_syntax,
    check_plain_text,
    check_private_keys,
    check_schemas,
    check_code_injection,
    check_static_failure,
    check_first_iteration,
)
_WHOLE_FILE_RULES = (check_missing_permits, check_missing_model, check_unused_declarations)


def iter_hints(context: AnalysisContext) -> Iterator[Hint]:
    """Yield the hints for the workflow of `context`, and for the inline workflows in it."""
    for member in context.list_with_inline_workflows():
        for rule in HINT_RULES:
            if member is context or rule not in _WHOLE_FILE_RULES:
                yield from rule(member)
