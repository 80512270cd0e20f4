"""Reports as a SARIF 2.1.0 log, for code-scanning services and editors."""

import os
from typing import Any
from urllib.parse import quote

from nika.audit.report import Report
from nika.catalog.codes.registry import get_declared_codes
from nika.catalog.hints import HINTS, HintRule
from nika.catalog.version import VERSION
from nika.language.findings import Finding, Hint


def build_sarif_log(reports: list[Report]) -> dict[str, Any]:
    """Return one log, with a single run, that holds the errors and hints of all `reports`."""
    results = [_build_result(error, report) for report in reports for error in report.errors]
    results += [_build_result(hint, report) for report in reports for hint in report.hints]
    rules = [_build_rule(rule_id) for rule_id in sorted({result["ruleId"] for result in results})]
    run = {
        "tool": {"driver": {"name": "nika-py", "version": VERSION, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _build_rule(rule_id: str) -> dict[str, Any]:
    rule = get_declared_codes().get(rule_id) or HINTS.get(rule_id, HintRule(rule_id, rule_id))
    return {"id": rule_id, "shortDescription": {"text": rule.meaning}, "help": {"text": rule.remedy}}


def _build_result(finding: Finding | Hint, report: Report) -> dict[str, Any]:
    span = finding.span
    path = (finding.file if isinstance(finding, Finding) else "") or report.path
    uri = ("file://" if os.path.isabs(path) else "") + quote(os.fsencode(os.path.normpath(path)))
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    return {
        "ruleId": finding.code if isinstance(finding, Finding) else finding.rule,
        "level": "error" if isinstance(finding, Finding) else "warning",
        "message": {"text": f"{finding.detail}\n{finding.fix}".strip()},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }
