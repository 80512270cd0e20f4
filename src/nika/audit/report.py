"""The result of an audit. The terminal, JSON, SARIF and the web page only render it."""

from typing import Any

from msgspec import Struct, structs

from nika.audit.context import AnalysisContext
from nika.audit.project_usage import ProjectUsage
from nika.language.findings import Finding, Hint
from nika.language.model import Workflow
from nika.language.permits import Permits

# The specification requires both codes of each pair for a single error.
_SECONDARY_CODES = {"NIKA-VAR-001": "NIKA-VALUES-003", "NIKA-PARSE-017": "NIKA-YAML-004"}


class Cost(Struct, frozen=True):
    """The worst-case cost of a run's model calls. A child workflow's cost is listed under the task that calls it."""

    ceiling_usd: float | None = None  # None if there is no ceiling, or none was computed
    unbounded: dict[str, str] = {}  # the limit that each unbounded task is missing
    unpriced: dict[str, str] = {}  # the model of each task that has no price
    tasks: dict[str, float] = {}  # the worst case of each task that is priced and bounded
    by_budget: bool = False  # the ceiling is the run's budget, not the sum of its tasks


class Report(Struct, frozen=True, kw_only=True):
    """A workflow's errors and hints, with its plan, cost and permits."""

    path: str
    errors: list[Finding]
    hints: list[Hint] = []
    workflow: Workflow | None = None  # ready to run: it and its children have their effective permits and models
    context: AnalysisContext | None = None
    waves: list[list[str]] = []
    cost: Cost = Cost()
    permits: Permits = Permits()
    reads_working_directory: bool = False  # its processes do, by the grant that an empty `fs.read` implies
    project: ProjectUsage = ProjectUsage()
    derived_permits: Permits = Permits()  # the minimum that the file's literals and defaults require
    underived_permits: list[str] = []  # phrases for what `derived_permits` may be missing
    models: list[str] = []
    tasks_without_model: list[str] = []  # the tasks that need a model and have none
    retained_models: dict[str, str] = {}  # under `--model`: the model of each task that keeps its own, by address
    sources: dict[str, str] = {}  # the text of each file, by `Finding.file`

    @property
    def valid(self) -> bool:
        """Whether there are no errors. Hints do not count."""
        return not self.errors

    @property
    def distinct_errors(self) -> list[Finding]:
        """The errors to display: one that the specification gives two codes appears once."""
        duplicates = {(error.file, error.span, _SECONDARY_CODES.get(error.code)) for error in self.errors}
        return [error for error in self.errors if (error.file, error.span, error.code) not in duplicates]

    def to_json(self) -> dict[str, Any]:
        """Return the document that `nika check --json` prints."""
        return {
            "valid": self.valid,
            "file": self.path,
            "errors": [self._serialize_error(error) for error in self.errors],
            "hints": [{"rule": hint.rule, **_serialize_finding(hint)} for hint in self.hints],
            "plan": {"waves": self.waves},
            "models": self.models,
            "retained_models": self.retained_models,
            "cost": {
                "ceiling_usd": self.cost.ceiling_usd,
                "unbounded": list(self.cost.unbounded),
                "unpriced": list(self.cost.unpriced),
            },
            "permits": self.permits.to_mapping(),
            "reads_working_directory": self.reads_working_directory,
            "project": structs.asdict(self.project),
        }

    def _serialize_error(self, error: Finding) -> dict[str, Any]:
        from nika.catalog.codes.registry import get_category

        return {
            "code": error.code,
            "namespace": "-".join(error.code.split("-")[:2]),
            "category": get_category(error.code),
            "file": error.file or self.path,
            **_serialize_finding(error),
        }


def _serialize_finding(finding: Finding | Hint) -> dict[str, Any]:
    span = finding.span
    return {
        "detail": finding.detail,
        "fix": finding.fix,
        "task": finding.task,
        "line": span.line,
        "column": span.column,
        "end_line": span.end_line,
        "end_column": span.end_column,
    }
