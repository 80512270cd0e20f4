"""Builds workflows from plain data or text, audits them, and summarizes their reports."""

import json
from pathlib import Path
from textwrap import dedent

from nika.audit.check import check_file, check_text
from nika.project.settings import load_project


def write_workflow(path, tasks, **top_level_keys):
    """Write a workflow to `path`, relative to the working directory, and return `path`."""
    workflow = {"nika": "sample", "model": "mock/echo", **top_level_keys, "tasks": tasks}
    Path(path).write_text(json.dumps(workflow, indent=1))
    return path


def audit_tasks(tasks, *, portable=False, max_cost_usd=None, **top_level_keys):
    """Write `flow.nika.yaml` in the working directory, and return its Report."""
    path = write_workflow("flow.nika.yaml", tasks, **top_level_keys)
    return check_file(path, load_project(), portable=portable, max_cost_usd=max_cost_usd)


def audit_text(directory, text):
    """Return the Report of `text` as a file in `directory`. A name and a model are appended if it has no name."""
    text = dedent(text).lstrip("\n")
    text += "" if "nika: " in text else "\nnika: sample\nmodel: mock/echo\n"
    return check_text(text, load_project(str(directory)), path=str(directory / "flow.nika.yaml"))


def make_template(expression):
    return "${{ " + expression + " }}"


def make_invoke(tool, /, **args):
    return {"invoke": {"tool": tool if ":" in tool else f"nika:{tool}", "args": args}}


def make_exec(*command):
    return {"exec": {"command": list(command)}}


def make_infer(prompt, **options):
    return {"infer": {"prompt": prompt, "max_tokens": 100, **options}}


def bind_outputs(**producers):
    """Return a `with:` block that binds each keyword to the output of the task that it names."""
    return {"with": {name: make_template(f"tasks.{producer}.output") for name, producer in producers.items()}}


def list_errors(report):
    """Return the code, without `NIKA-`, and the task of each error."""
    return [(error.code.removeprefix("NIKA-"), error.task) for error in report.errors]


def list_error_codes(report):
    return [code for code, _ in list_errors(report)]


def list_hinted_tasks(report, rule):
    return [hint.task for hint in report.hints if hint.rule == rule]


def get_span_text(report, finding):
    span = finding.span
    return report.sources[""].split("\n")[span.line - 1][span.column - 1 : span.end_column - 1]
