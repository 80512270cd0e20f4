"""Prints a complete evaluation, as text or as JSON."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from nika.catalog.formatting import format_count, format_dollars, format_duration
from nika.cli.findings import sanitize_text
from nika.cli.tables import print_table
from nika.evaluation.database import ResultDatabase
from nika.evaluation.results import CaseResult, Comparison, ConfusionCell, Evaluation, ModelResult, Verdict
from nika.language.values import to_json

_MAX_LISTED_CASES = 10  # for each model and list
_MAX_VALUE_LENGTH = 100
_VERDICT_PHRASES = {
    Verdict.BETTER: "significantly better",
    Verdict.WORSE: "significantly worse",
    Verdict.INCONCLUSIVE: "no significant difference",
}


def print_json_report(evaluation: Evaluation, database: ResultDatabase) -> None:
    """Print `evaluation` with all its runs and changes, which are never in memory together."""
    write = sys.stdout.buffer.write

    def write_fields(value: Any, *omitted_names: str) -> None:
        fields = {name: field for name, field in structs.asdict(value).items() if name not in omitted_names}
        write(to_json(fields).removesuffix(b"}"))

    def write_list(name: bytes, entries: Iterator[Any]) -> None:
        write(b',"%b":[' % name)
        for index, entry in enumerate(entries):
            write(b"," * bool(index) + to_json(entry))
        write(b"]")

    write_fields(evaluation, "results")
    write(b',"results":[')
    for model_index, result in enumerate(evaluation.results):
        write(b"," * bool(model_index))
        write_fields(result, "cases", "changes")
        write_list(b"cases", database.iter_results(model_index))
        write_list(b"changes", database.iter_changes(model_index))
        write(b"}")
    write(b"]}\n")


def print_text_report(evaluation: Evaluation, database: ResultDatabase) -> None:
    """Print a row for each model, and then its failed cases, its confusion tables and its changes."""
    header = ("MODEL", "SCORE", "95% INTERVAL", "COST", "MEDIAN", "P95", "ERRORS")
    print_table([header, *map(_format_model_row, evaluation.results)])
    for model_index, result in enumerate(evaluation.results):
        if result.failed_count:
            print(f"\n{result.model} failed {result.failed_count:,} of {format_count(result.run_count, 'run')}:")
            _print_failed_runs(database.iter_results(model_index, only_failed=True, limit=_MAX_LISTED_CASES))
            _print_omitted_count(result.failed_count)
            for output, cells in result.confusion.items():
                print(f"\n`{sanitize_text(output)}` of {result.model}, with a row for each expected label:")
                _print_confusion(cells)
        if result.baseline:
            _print_comparison(result.model, result.baseline)
            for change in database.iter_changes(model_index, limit=_MAX_LISTED_CASES):
                scores = f"{change.baseline_score:.2g} → {change.score:.2g}"
                print(f"  case {change.index}: {scores}  {_format_value(change.inputs)}")
                print(f"    was {_format_value(change.baseline_outputs)}, is {_format_value(change.outputs)}")
            _print_omitted_count(result.baseline.improved_count + result.baseline.worsened_count)
    print(f"\n{_format_footer(evaluation)}")


def _format_model_row(result: ModelResult) -> tuple[str, ...]:
    low, high = result.interval
    cost = format_dollars(result.cost_usd)
    if result.unpriced_calls:
        cost = f"{cost} + unpriced" if result.cost_usd else "unpriced"
    times = map(format_duration, (result.median_ms, result.p95_ms))
    return (result.model, f"{result.score:.3f}", f"{low:.3f} to {high:.3f}", cost, *times, f"{result.error_count:,}")


def _format_value(value: Any) -> str:
    text = to_json(value).decode()
    return sanitize_text(text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 1]}…")


def _print_failed_runs(runs: Iterator[CaseResult]) -> None:
    for run in runs:
        print(f"  case {run.index}: {_format_value(run.inputs)}")
        if error := run.error:
            print(sanitize_text(f"    {'the scorer failed: ' * error.in_scorer}{error.code}: {error.message[:500]}"))
            print(f"    nika trace show {os.path.relpath(run.trace)}")
        for mismatch in run.mismatches:
            values = f"expected {_format_value(mismatch.expected)}, got {_format_value(mismatch.actual)}"
            print(f"    {sanitize_text(mismatch.output)}: {values}")
        if run.scorer_outputs:
            print(f"    expected {_format_value(run.expected)}, got {_format_value(run.outputs)}")
            print(f"    scorer: {_format_value(run.scorer_outputs)}")


def _print_omitted_count(total_count: int) -> None:
    if total_count > _MAX_LISTED_CASES:
        print(f"  … and {total_count - _MAX_LISTED_CASES:,} more, which --json lists")


def _print_confusion(cells: list[ConfusionCell]) -> None:
    counts = {(cell.expected, cell.actual): f"{cell.count:,}" for cell in cells}
    row_labels = list(dict.fromkeys(cell.expected for cell in cells))
    column_labels = list(dict.fromkeys([*row_labels, *(cell.actual for cell in cells)]))
    rows = [(row, *(counts.get((row, column), "·") for column in column_labels)) for row in row_labels]
    print_table([("", *column_labels), *rows], indent="  ")


def _print_comparison(model: str, comparison: Comparison) -> None:
    print(
        f"\n{model} against {comparison.model} in the baseline: {_VERDICT_PHRASES[comparison.verdict]} "
        f"({comparison.difference:+.3f}, p = {comparison.p_value:.2g}).\n"
        f"Of {format_count(comparison.case_count, 'shared case')}, {comparison.improved_count:,} improved and "
        f"{comparison.worsened_count:,} worsened."
    )


def _format_footer(evaluation: Evaluation) -> str:
    parts = [f"Evaluation {evaluation.id}", format_count(evaluation.case_count, "case")]
    if evaluation.repeat > 1:
        parts.append(f"{evaluation.repeat} runs each")
    if scorer_cost_usd := sum(result.scorer_cost_usd for result in evaluation.results):
        parts.append(f"{format_dollars(scorer_cost_usd)} for the scorer")
    if evaluation.replayed:
        parts.append("replayed, so nothing was paid")
    return " · ".join(parts)
