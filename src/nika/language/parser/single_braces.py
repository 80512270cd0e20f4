"""Reports `${ const.name }`: literal text that is probably a reference with one pair of braces missing."""

import re
from collections.abc import Iterator

from nika.language.findings import Span
from nika.language.parser.diagnostics import DiagnosticCollector
from nika.language.templates import Template, TemplatedValue

_ROOTS = "inputs|const|secrets|with|tasks|group|item|index"
_WHITE_SPACE = r"[^\S\x1c-\x1f]*"  # Unicode's White_Space, which Python's `\s` exceeds by four separators


def find_single_brace_references(text: str, roots: str = _ROOTS) -> list[tuple[str, str]]:
    """Return the namespace and the first name of each `${NAMESPACE.NAME` in `text`. `roots` is a pattern."""
    return re.findall(rf"\$\{{{_WHITE_SPACE}({roots}){_WHITE_SPACE}\.(\w*)", text) if "${" in text else []


def report_single_braces(
    diagnostics: DiagnosticCollector, value: TemplatedValue, span: Span, roots: str = _ROOTS
) -> None:
    """Report the first such text in each literal string of `value`. `roots` is a pattern for the namespaces."""
    for text in _iter_literal_text(value):
        if references := find_single_brace_references(text, roots):
            path = ".".join(references[0])
            detail = f"`${{{path}…` has single braces, so it is not interpolated."
            fix = f"For the value, write `${{{{ {path} }}}}`. For the text itself, write `${{{{ '${{{path}}}' }}}}`."
            diagnostics.add_if_portable("NIKA-VAR-005", span, detail, fix)


def _iter_literal_text(value: TemplatedValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Template):
        yield from (part for part in value.parts if isinstance(part, str))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_literal_text(item)
