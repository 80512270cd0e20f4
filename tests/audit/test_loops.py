"""References, types, permits, hints and the cost ceiling of loops and inline workflows."""

from pathlib import Path

import jsonschema
import pytest
from support.auditing import audit_tasks, bind_outputs, list_errors, make_exec, make_infer, make_invoke, make_template

from nika.language.parser.workflow_keys import build_workflow_schema

LOOP = {"max_iterations": 3}
PREVIOUS = make_template("loop.previous")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nika.yaml").write_text("nika: scratch\nprices:\n  openai/paid: {input: 1000, output: 1000}\n")


def make_inline(outputs=None, **tasks):
    return {"invoke": {"tasks": tasks, "outputs": outputs or {}}}


def get_ceiling(task):
    return audit_tasks({"rounds": task}, model="openai/paid").cost.ceiling_usd


@pytest.mark.parametrize(
    ("task", "expected_error"),
    [
        (make_infer(PREVIOUS), ("VAR-001", "rounds")),
        ({"loop": LOOP, **make_infer(make_template("loop.output"))}, ("VAR-021", "rounds")),
        ({"loop": LOOP, **make_infer(make_template("loop.last"))}, ("VAR-001", "rounds")),
        ({"loop": LOOP, "when": make_template("loop.index > 0"), **make_infer("p")}, ("VAR-021", "rounds")),
        ({"loop": LOOP | {"initial": PREVIOUS}, **make_infer("p")}, ("VAR-021", "rounds")),
        (
            {"with": {"i": PREVIOUS}, "loop": LOOP | {"initial": make_template("with.i")}, **make_infer("p")},
            ("VAR-021", "rounds"),
        ),
        ({"loop": LOOP | {"until": f"is {PREVIOUS}"}, **make_infer("p")}, ("VAR-005", "rounds")),
        ({"loop": {"max_iterations": make_template("1")}, **make_infer(PREVIOUS)}, ("PARSE-019", "rounds")),
        ({"loop": {"until": True}, **make_infer("p")}, ("PARSE-019", "rounds")),
        ({"invoke": {"tasks": {"a": make_infer("p")}, "args": {}}}, ("PARSE-019", "rounds")),
        (make_inline(a=make_infer(make_template("item"))), ("VAR-001", "a")),
        (make_inline(a=make_infer(make_template("with.missing"))), ("VAR-001", "a")),
        (make_inline(a={**bind_outputs(outer="rounds"), **make_infer("p")}), ("DAG-002", "a")),
        (
            {
                "loop": LOOP | {"until": make_template("loop.output.pased")},
                **make_inline({"passed": True}, a=make_infer("p")),
            },
            ("VAR-003", "rounds"),
        ),
        (
            {"loop": LOOP, **make_inline({"report": ""}, a=make_infer(make_template("loop.previous.repot")))},
            ("VAR-003", "a"),
        ),
    ],
)
def test_invalid_task_has_one_error(task, expected_error):
    assert list_errors(audit_tasks({"rounds": task})) == [expected_error]


def test_type_of_an_inline_output_reaches_the_callers_dependents():
    structured = {"exec": {"command": ["true"], "capture": "structured"}}
    tasks = {
        "rounds": {
            "loop": LOOP | {"collect": True},
            **make_inline({"run": make_template("tasks.a.output")}, a=structured),
        },
        "read": {"with": {"code": make_template("tasks.rounds.output[0].run.exit")}, **make_infer("p")},
    }
    assert list_errors(audit_tasks(tasks, permits={"exec": ["true"]})) == [("VAR-003", "read")]


def test_permit_violation_is_reported_once_at_the_inline_task():
    write = make_invoke("write", path=make_template("with.path"), content="x")
    report = audit_tasks(
        {"rounds": {"with": {"path": "./a.txt"}, **make_inline(save=write)}}, permits={"tools": ["nika:write"]}
    )
    assert list_errors(report) == [("SEC-004", "save")]
    assert report.derived_permits.write == ("./a.txt",)


def test_callers_fence_narrows_an_inline_workflow():
    task = {"fence": {"permits": {"exec": ["ls"]}}, **make_inline(a=make_exec("cat"))}
    assert list_errors(audit_tasks({"rounds": task}, permits={"exec": ["ls", "cat"]})) == [("COMP-002", "rounds")]


def test_declaration_that_only_an_inline_task_reads_is_used():
    task = make_inline({"text": make_template("tasks.a.output")}, a=make_infer(make_template("const.topic")))
    assert audit_tasks({"rounds": task}, const={"topic": "bees"}, permits={}).hints == []


def test_inline_task_gets_hints():
    task = make_inline({"text": make_template("tasks.a.output")}, a={"infer": {"prompt": "p"}})
    assert [hint.rule for hint in audit_tasks({"rounds": task}, permits={}).hints] == ["missing-token-ceiling"]


@pytest.mark.parametrize(("initial", "expected_rules"), [(None, ["sure-failure"]), ({"text": ""}, [])])
def test_first_iteration_needs_an_initial_value(initial, expected_rules):
    body = make_inline({"text": make_template("tasks.a.output")}, a=make_infer(make_template("loop.previous.text")))
    report = audit_tasks({"rounds": {"loop": LOOP | {"initial": initial}, **body}}, permits={})
    assert [hint.rule for hint in report.hints] == expected_rules


@pytest.mark.parametrize("task", [{"loop": LOOP, **make_infer("p")}, make_inline(a=make_infer("p"))])
def test_portable_refuses_the_additions(task):
    assert not audit_tasks({"rounds": task}, portable=True).valid


def test_ceiling_multiplies_items_iterations_and_attempts():
    repeated = {"for_each": {"items": [1, 2]}, "loop": LOOP, "retry": {"max_attempts": 5}}
    assert get_ceiling(repeated | make_inline(a=make_infer("p"))) == pytest.approx(30 * get_ceiling(make_infer("p")))


def test_ceiling_counts_the_previous_answer_in_the_prompt():
    extra_usd = get_ceiling({"loop": LOOP, **make_infer(PREVIOUS)}) - get_ceiling({"loop": LOOP, **make_infer("")})
    assert extra_usd > 3 * 100 / 1000  # 100 tokens in each iteration, at a dollar for a thousand


def build_accumulating_loop(max_iterations):
    text = make_template("loop.previous.text")
    body = make_inline({"text": text + make_template("tasks.a.output")}, a=make_infer(text))
    return {"loop": {"max_iterations": max_iterations, "initial": {"text": ""}}, **body}


def test_ceiling_follows_a_prompt_that_grows():
    assert get_ceiling(build_accumulating_loop(20)) > 3 * get_ceiling(build_accumulating_loop(10))


def test_prompt_that_grows_past_the_analysis_is_unbounded():
    assert get_ceiling(build_accumulating_loop(1_000_000)) is None


def test_editor_schema_checks_inline_tasks():
    validator = jsonschema.Draft202012Validator(build_workflow_schema())
    valid, invalid = (
        {"nika": "a", "tasks": {"a": make_inline(b={"loop": loop, **make_infer("p")})}} for loop in (LOOP, {})
    )
    assert validator.is_valid(valid)
    assert not validator.is_valid(invalid)
