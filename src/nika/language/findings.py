"""Diagnostics as data. The terminal, JSON, SARIF and the web page only render them."""

from msgspec import Struct


class Span(Struct, frozen=True, gc=False):
    """A range of source text. Lines and columns start at 1, and `end_column` is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int


FILE_START = Span(1, 1, 1, 1)


class Finding(Struct, frozen=True):
    """An error. A workflow with a finding does not run."""

    code: str
    detail: str  # the cause, with the closest valid name where one was misspelt
    span: Span
    task: str | None = None
    fix: str = ""
    file: str = ""  # a child workflow's path; empty for the file being checked


class Hint(Struct, frozen=True):
    """A warning. It fails the check only under `--strict`."""

    rule: str
    detail: str
    span: Span
    task: str | None = None
    fix: str = ""


def build_portability_finding(feature: str, span: Span, task: str | None) -> Finding:
    """Build the `--portable` finding for a `feature` that the specification does not have."""
    detail = f"{feature} is this engine's own addition, which another engine refuses."
    return Finding("NIKA-PARSE-005", detail, span, task, "Remove it, or check without `--portable`.")


def downgrade_unless_portable(finding: Finding, *, portable: bool) -> Finding | Hint:
    """Return `finding` under `--portable`, and otherwise the same advice as a hint.

    This is for a rule that the specification gained after a release of this engine accepted such files. A rule that
    prevents a wrong result or a leak is always an error.
    """
    if portable:
        return finding
    detail = f"{finding.detail} Another engine refuses this with {finding.code}."
    return Hint("not-portable", detail, finding.span, finding.task, finding.fix)
