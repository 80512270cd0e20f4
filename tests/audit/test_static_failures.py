"""Errors that a run would report late, or never."""

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_errors,
    list_hinted_tasks,
    make_infer,
    make_invoke,
    make_template,
    write_workflow,
)

CLASSIFY = make_invoke("classify", input="x", labels=["bug", "other"])
STRUCTURED = {"exec": {"command": ["make"], "capture": "structured"}}
CHILD = {"invoke": {"workflow": "child.yaml"}}


@pytest.fixture(autouse=True)
def child_workflow(working_directory):
    write_workflow("child.yaml", {"a": make_invoke("uuid")}, outputs={"id": make_template("tasks.a.output")})


@pytest.mark.parametrize(
    "task, valid_path, invalid_path",
    [
        (CLASSIFY, "probabilities.bug", "lable"),
        (STRUCTURED, "exit_code", "code"),
        (CHILD, "id", "ids"),
        (make_infer("x", propose=["nika:jq"]), "actions[0].args.x", "actions[0].name"),
    ],
)
def test_path_is_checked_against_verb_output_type(task, valid_path, invalid_path):
    def check_output_path(path, **task_keys):
        outputs = {"x": make_template(f"tasks.a.output.{path}")}
        return list_errors(audit_tasks({"a": {**task, **task_keys}}, permits={"exec": ["make"]}, outputs=outputs))

    assert check_output_path(valid_path) == []
    assert check_output_path(invalid_path) == [("VAR-003", None)]
    assert check_output_path(invalid_path, on_error={"recover": {}}) == []


@pytest.mark.parametrize(
    "task, condition, is_hinted",
    [
        (CLASSIFY, "with.x.label == 'bugs'", True),
        (CLASSIFY, "with.x.label in ['bug', 'uncertain']", False),
        (make_invoke("gate", input="x", question="Fine?"), "with.x.verdict != 'passed'", True),
        (
            make_invoke("classify", input="x", labels=["bug", make_template("inputs.label")]),
            "with.x.label == 'any'",
            False,
        ),
        (make_infer("x", schema={"type": "string", "enum": ["low", "high"]}), "with.x == 'High'", True),
    ],
)
def test_comparison_with_impossible_label_gets_a_hint(task, condition, is_hinted):
    tasks = {"a": task, "b": {**bind_outputs(x="a"), "when": make_template(condition), **make_invoke("uuid")}}
    report = audit_tasks(tasks, inputs={"label": {"type": "string"}})
    assert report.valid
    assert list_hinted_tasks(report, "no-effect") == ["b"] * is_hinted


@pytest.mark.parametrize(
    "task, rule",
    [
        ({"retry": {"max_attempts": 2, "on_codes": ["NIKA-TIMEOT-001"]}}, "no-effect"),
        ({"for_each": {"items": make_template("inputs.text")}}, "sure-failure"),
        ({"for_each": {"items": f"[{make_template('inputs.text')}]"}}, "sure-failure"),
        ({"for_each": {"items": [1, 2], "max_items": 1}}, "sure-failure"),
        (make_infer("x", max_tokens=make_template("inputs.text")), "sure-failure"),
    ],
)
def test_value_that_run_would_reject_gets_a_hint(task, rule):
    assert list_hinted_tasks(
        audit_tasks({"a": {**make_infer("x"), **task}}, inputs={"text": {"type": "string"}}), rule
    ) == ["a"]


@pytest.mark.parametrize(
    "task",
    [
        make_infer("x", propose=["nika:jq"], schema={"type": "string"}),
        {**make_infer("x", propose=["nika:jq"]), "returns": "string"},
        {"exec": {"command": ["make"], "env": {"A=B": "c"}}},
    ],
)
def test_unsupported_settings_are_rejected(task):
    assert list_errors(audit_tasks({"a": task}, permits={"exec": ["make"]})) == [("PARSE-019", "a")]


@pytest.mark.parametrize(
    "command, is_hinted",
    [
        (["bash", "-euc", f"echo {make_template('inputs.text')}"], True),
        (["python3", "-u", "-c", f"print('{make_template('inputs.text')}')"], True),
        (["sh", "-c", 'echo "$1"', "sh", make_template("inputs.text")], False),
        (["sh", "-c", f"echo {make_template('const.word')}"], False),
        (["python3", "tool.py", "-c", make_template("inputs.text")], False),
        (["grep", "-e", make_template("inputs.text")], False),
    ],
)
def test_value_in_interpreter_code_gets_a_hint(command, is_hinted):
    report = audit_tasks(
        {"a": {"exec": {"command": command}}}, inputs={"text": {"type": "string"}}, const={"word": "x"}
    )
    assert list_hinted_tasks(report, "spliced-code") == ["a"] * is_hinted
