"""Collects the findings of one file while it is parsed."""

from collections.abc import Collection
from typing import Any, Final

from nika.catalog.formatting import find_closest_name
from nika.language.findings import Finding, Hint, Span, build_portability_finding, downgrade_unless_portable
from nika.language.yaml_tree import Node

INVALID: Final[Any] = object()  # returned in place of a value for which a finding was added

_MAX_SUGGESTION_COMPARISONS = 30_000  # for one file; a suggestion costs one for each candidate
_MAX_SUGGESTED_NAME_LENGTH = 100


class DiagnosticCollector:
    """Accumulates findings, each attributed to the current `task`."""

    is_speculative = False

    def __init__(self, *, portable: bool = False) -> None:
        self.portable = portable
        self.findings: list[Finding] = []
        self.hints: list[Hint] = []
        self.task: str | None = None
        self._comparison_count = 0

    def add(self, code: str, span: Span, detail: str, fix: str = "") -> Any:
        """Add a finding, and return `INVALID`."""
        self.findings.append(Finding(code, detail, span, self.task, fix))
        return INVALID

    def add_if_portable(self, code: str, span: Span, detail: str, fix: str = "") -> None:
        """Add a finding under `--portable`, and otherwise a hint. The caller keeps the value in both cases."""
        diagnostic = downgrade_unless_portable(Finding(code, detail, span, self.task, fix), portable=self.portable)
        if isinstance(diagnostic, Hint):
            self.hints.append(diagnostic)
        else:
            self.findings.append(diagnostic)

    def check_portability(self, span: Span, feature: str) -> None:
        """Under `--portable`, add a finding for `feature`, which the specification does not have."""
        if self.portable:
            self.findings.append(build_portability_finding(feature, span, self.task))

    def find_intended_name(self, name: str, candidates: Collection[str]) -> str | None:
        """Return the closest of `candidates` to `name`; None if none is close or the file has had too many errors."""
        is_too_costly = self._comparison_count > _MAX_SUGGESTION_COMPARISONS or len(name) > _MAX_SUGGESTED_NAME_LENGTH
        if self.is_speculative or is_too_costly:
            return None
        self._comparison_count += len(candidates)
        return find_closest_name(name, candidates)

    def suggest_name(self, name: str, candidates: Collection[str]) -> str:
        """Return a sentence, with a leading space, that suggests the closest of `candidates`; or an empty string."""
        intended_name = self.find_intended_name(name, candidates)
        return "" if intended_name is None else f" Did you mean `{intended_name}`?"

    def parse_node_template(self, text: str, node: Node) -> Any:
        """Return the value of `text`, a string of `node` that contains `${`. Only a workflow file has templates."""
        return text


class SpeculativeCollector(DiagnosticCollector):
    """Tests a guess at what the author meant. Its findings are discarded, so it computes no suggestions."""

    is_speculative = True
