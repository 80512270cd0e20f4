"""Writes an evaluation as JUnit XML: a test suite for each model, and a test case for each run."""

import os
import re
from xml.etree.ElementTree import Element, SubElement, tostring

from nika.evaluation.database import ResultDatabase
from nika.evaluation.results import CaseResult, Evaluation, ModelResult
from nika.evaluation.summary import iter_failures
from nika.language.templates import format_as_text

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MAX_MESSAGE_LENGTH = 2000


def write_junit_report(path: str, evaluation: Evaluation, database: ResultDatabase) -> None:
    """Write the complete `evaluation` to `path`. Each suite ends with a test case for the model's overall verdict."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n')
        for model_index, result in enumerate(evaluation.results):
            suite_name = f"{evaluation.workflow} ({result.model})"
            failures = list(iter_failures(result, evaluation.min_score))
            suite = Element(
                "testsuite",
                name=suite_name,
                tests=str(result.run_count + 1),
                failures=str(result.failed_count - result.error_count + bool(failures)),
                errors=str(result.error_count),
            )
            file.write(_serialize(suite).replace("</testsuite>", ""))
            for run in database.iter_results(model_index):
                file.write(_serialize(_build_run_element(suite_name, run, evaluation.repeat)))
            file.write(_serialize(_build_verdict_element(suite_name, result, failures)) + "</testsuite>\n")
        file.write("</testsuites>\n")


def _serialize(element: Element) -> str:
    return _INVALID_XML_CHARACTERS.sub("\ufffd", tostring(element, "unicode", short_empty_elements=False)) + "\n"


def _build_run_element(suite_name: str, run: CaseResult, repeat: int) -> Element:
    name = f"case {run.index}" + (f", run {run.repetition}" if repeat > 1 else "")
    element = Element("testcase", classname=suite_name, name=name, time=f"{run.duration_ms / 1000:.3f}")
    if run.error:
        failure = SubElement(element, "error", type=run.error.code, message=run.error.message[:_MAX_MESSAGE_LENGTH])
    elif run.score < 1:
        mismatches = (
            f"{mismatch.output}: expected {format_as_text(mismatch.expected)}, got {format_as_text(mismatch.actual)}"
            for mismatch in run.mismatches
        )
        message = "; ".join((f"score {run.score:.3g}", *mismatches))
        failure = SubElement(element, "failure", message=message[:_MAX_MESSAGE_LENGTH])
    else:
        return element
    failure.text = f"inputs: {format_as_text(run.inputs)[:_MAX_MESSAGE_LENGTH]}\ntrace: {run.trace}"
    return element


def _build_verdict_element(suite_name: str, result: ModelResult, failures: list[str]) -> Element:
    element = Element("testcase", classname=suite_name, name="overall score")
    if failures:
        SubElement(element, "failure", message=" ".join(failures))
    low, high = result.interval
    SubElement(element, "system-out").text = f"score {result.score:.3f}, 95% interval {low:.3f} to {high:.3f}"
    return element
