"""Builds the workflow that sends a decision step's examples to its model.

The texts and the step's arguments are inputs of that workflow, so none of them is parsed as a template.
"""

from collections.abc import Sequence
from typing import Any

from nika.language.model import Task, Workflow
from nika.language.yaml_parser import load_yaml
from nika.tools.decisions.questions import Question

_STRING_LIST_TYPE = {"array": "string"}
_OBJECT_TYPE = {"object": {}, "additional": True}
_INPUT_TYPES = {"question": "string", **dict.fromkeys(("texts", "history", "against"), _STRING_LIST_TYPE)}
_OPTIONS_ARGUMENT_BY_KIND = {"classify": "labels", "score": "levels"}
_ITEMS_ARGUMENT_BY_KIND = {"anomaly": "history", "dedupe": "against"}


def build_uncalibrated_arguments(kind: str, questions: list[Question]) -> dict[str, Any]:
    """Return the arguments with which the tool `nika:KIND` asks `questions` without examples."""
    if kind != "ask":
        return _build_question_arguments(questions[0])
    return {
        "questions": {
            question.name: {"type": question.kind, **_build_question_arguments(question)} for question in questions
        }
    }


def build_calibration_workflow(
    workflow: Workflow, task: Task, kind: str, model: str, argument_names: Sequence[str]
) -> dict[str, Any]:
    """Return a workflow document that calls `nika:KIND` for each of the input `texts`, and outputs the `answers`.

    It keeps the budgets, filters, retries, timeout and concurrency of `task` in `workflow`. Each of `argument_names`
    becomes an input.
    """
    document = load_yaml(workflow.text)
    task_document = _find_task_document(document["tasks"], task.name)
    for_each: dict[str, Any] = {"items": "${{ inputs.texts }}"}
    if task.for_each and task.for_each.max_parallel:
        for_each["max_parallel"] = task.for_each.max_parallel
    arguments = {"input": "${{ item }}", "model": model}
    arguments |= {name: f"${{{{ inputs.{name} }}}}" for name in argument_names}
    fan_out: dict[str, Any] = {
        "for_each": for_each,
        "invoke": {"tool": f"nika:{kind}", "args": arguments},
        **{key: task_document[key] for key in ("retry", "timeout") if key in task_document},
        **_copy_fence(task_document),
    }
    input_names = ("texts", *argument_names)
    return {
        "nika": f"calibrate-{workflow.name}",
        "inputs": {name: {"type": _INPUT_TYPES.get(name, _OBJECT_TYPE), "required": True} for name in input_names},
        "tasks": {task.name: fan_out},
        "outputs": {"answers": f"${{{{ tasks.{task.name}.output }}}}"},
        **_copy_fence(document),
    }


def _build_question_arguments(question: Question) -> dict[str, Any]:
    arguments: dict[str, Any] = {"question": question.text}
    if name := _OPTIONS_ARGUMENT_BY_KIND.get(question.kind):
        arguments[name] = {option: question.descriptions.get(option) for option in question.options}
    if name := _ITEMS_ARGUMENT_BY_KIND.get(question.kind):
        arguments[name] = question.items
    return arguments


def _find_task_document(tasks: dict[str, dict[str, Any]] | list[dict[str, Any]], name: str) -> dict[str, Any]:
    return tasks[name] if isinstance(tasks, dict) else next(task for task in tasks if task["id"] == name)


def _copy_fence(document: dict[str, Any]) -> dict[str, Any]:
    fence = document.get("fence") or {}
    limits = {key: fence[key] for key in ("budget", "deny_prompt", "deny_answer") if key in fence}
    return {"fence": limits} if limits else {}
