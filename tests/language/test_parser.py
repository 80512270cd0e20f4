"""Parsing one workflow file, in the map form and the list form."""

import json

import jsonschema_rs
import pytest
from support.parsing import get_codes, load_text
from support.sample_workflows import LIST_FORM, MAP_FORM

from nika.cli.main import main
from nika.errors import UsageError
from nika.language.durations import parse_duration
from nika.language.graph import compute_waves, get_groups
from nika.language.loader import load_workflow_file
from nika.language.model import ALL_STATUSES, Budget
from nika.language.templates import render_value
from nika.language.yaml_parser import load_yaml

LOG = 'invoke: {tool: "nika:log", args: {message: hi}}'


def get_accepted_statuses(task):
    return {edge.producer: edge.accepted_statuses for edge in task.edges}


def test_map_form_is_parsed_into_the_model(tmp_path):
    result = load_text(tmp_path, MAP_FORM)
    workflow, tasks = result.workflow, result.workflow.tasks
    assert result.findings == []
    assert compute_waves(workflow) == [["plan", "choose"], ["act", "mend", "say"]]
    assert get_groups(workflow) == {"early": ["plan", "choose"]}
    assert get_accepted_statuses(tasks["mend"]) == {"plan": {"success"}, "choose": ALL_STATUSES}
    assert get_accepted_statuses(tasks["act"]) == {"choose": {"success", "skipped"}}
    assert (tasks["tidy"].unwind_targets, tasks["tidy"].edges) == (("say",), ())
    assert tasks["plan"].timeout == 90
    assert tasks["say"].on_error.referenced_tasks == ("plan",)
    assert tasks["say"].verb.command == ["echo", "1.10"]
    assert tasks["mend"].fence.permits == {"write": ()}
    assert workflow.const == {"output_directory": "./out", "max_count": 3}
    assert workflow.seed == 7
    assert workflow.fence.budget == Budget(tokens=90000, hard_stop=True)
    assert [rule.after for rule in workflow.fence.supervisors[0].rules] == [3, 120]


def test_list_form_is_lowered_to_the_map_form(tmp_path):
    result = load_text(tmp_path, LIST_FORM)
    workflow, tasks = result.workflow, result.workflow.tasks
    assert result.findings == []
    assert workflow.name == "older"
    assert workflow.const == {"GREETING": "hello"}
    assert workflow.inputs["names"].default == ["ann", "bo"]
    assert get_accepted_statuses(tasks["greet"]) == {"draft": {"success", "skipped"}, "maybe": {"success", "skipped"}}
    assert get_accepted_statuses(tasks["rescue"]) == {"greet": ALL_STATUSES}
    assert tasks["maybe"].verb.shell == "echo loud"
    assert tasks["draft"].extract == {"size": "length"}
    assert tasks["greet_finally_1"].unwind_targets == ("greet",)
    assert tasks["greet"].for_each.max_parallel == 1
    bindings = render_value(tasks["greet"].bindings, {"tasks": {"draft": {"output": "hi"}}})
    argv = render_value(tasks["greet"].verb.command, {"with": bindings, "item": "bo"})
    assert argv == ["echo", "bo", "hi", "tasks.draft.size"]


def test_list_form_task_must_depend_on_tasks_that_it_reads(tmp_path):
    assert get_codes(load_text(tmp_path, LIST_FORM.replace("depends_on: [greet], ", ""))) == ["DAG-003"]


def test_json_and_crlf_sources_give_the_same_graph(tmp_path):
    for text in (json.dumps(load_yaml(MAP_FORM)), "\ufeff" + MAP_FORM.replace("\n", "\r\n")):
        result = load_text(tmp_path, text)
        assert result.findings == []
        assert compute_waves(result.workflow) == compute_waves(load_text(tmp_path, MAP_FORM).workflow)


def test_each_error_is_reported_once_with_the_closest_name(tmp_path):
    result = load_text(
        tmp_path,
        """\
        nika: typos
        modle: mock/echo
        tasks:
          digest:
            infer: {promt: hi, max_tokens: many}
          report:
            with:
              text: "one ${{ tasks.digets.output }}"
            after: {digest: sucess}
            exce: {command: [ls]}
    """,
    )
    suggestions = [
        (finding.span.line, finding.span.column, finding.detail.partition("Did you mean ")[2])
        for finding in result.findings
    ]
    assert suggestions == [
        (2, 1, "`model`?"),
        (5, 13, "`prompt`?"),
        (5, 36, ""),
        (8, 22, "`digest`?"),
        (9, 21, "`success`?"),
        (10, 5, "`exec`?"),
    ]
    assert result.workflow.model == "mock/echo"
    assert compute_waves(result.workflow) == [["digest"], ["report"]]


@pytest.mark.parametrize(
    ("task", "code"),
    [
        ("{}", "PARSE-008"),
        ("{infer: {prompt: a}, exec: {shell: b}}", "PARSE-009"),
        ("{infer: {}}", "PARSE-018"),
        ("{infer: {prompt: '${{ a'}}", "VAR-008"),
        ("{infer: {prompt: a, schema: {type: objet}}}", "PARSE-019"),
        ("{infer: {prompt: a, vision: [{source: url, path: x}]}}", "PARSE-019"),
        ("{exec: {command: ls -l}}", "PARSE-019"),
        ("{exec: {command: [ls], capture: structured, decode: json}}", "PARSE-025"),
        ("{invoke: {tool: 'mcp:git'}}", "PARSE-019"),
        ("{invoke: {request: '${{ item }}'}}", "PARSE-018"),
        ("{invoke: {request: '${{ item }}', allow: ['${{ inputs.tool }}']}}", "PARSE-019"),
        ("{agent: {prompt: a, commands: {test: [pytest, '${{ inputs.x }}']}}}", "PARSE-019"),
        ("{LOG, timeout: 30}", "PARSE-010"),
        ("{LOG, timeout: 25h}", "PARSE-010"),
        ("{LOG, retry: {max_attempts: 0}}", "PARSE-011"),
        ("{LOG, on_error: {skip: true, recover: 1}}", "PARSE-012"),
        ("{LOG, extract: {status: .}}", "PARSE-013"),
        ("{LOG, depends_on: []}", "PARSE-024"),
        ("{LOG, when: always}", "VAR-005"),
        ("{LOG, lift: [{law: taint, because: safe}]}", "PARSE-019"),
        ("{LOG, fence: {deny_answer: ['(?=x)']}}", "PARSE-019"),
        ("{LOG, fence: {supervisors: {}}}", "PARSE-005"),
        ("{LOG, after: {a: success}}", "DAG-001"),
        ("{LOG, after: {a: unwind}}", "DAG-001"),
        ("{LOG, with: {all: '${{ group.none }}'}}", "DAG-008"),
    ],
)
def test_one_error_gives_one_finding(tmp_path, task, code):
    assert get_codes(load_text(tmp_path, f"nika: one\ntasks:\n  a: {task.replace('LOG', LOG)}")) == [code]


@pytest.mark.parametrize(
    ("on_error", "expected_advice"),
    [
        ("{fallback: openai/other}", "A model, task or command cannot be named"),
        ("{fail_workflow: false}", "skip: true"),
    ],
)
def test_advice_for_a_retired_error_action_preserves_its_meaning(tmp_path, on_error, expected_advice):
    result = load_text(tmp_path, f"nika: a\ntasks: {{a: {{{LOG}, on_error: {on_error}}}}}")
    assert any(expected_advice in finding.fix for finding in result.findings)


def test_finding_does_not_quote_an_inline_secret(tmp_path):
    (finding,) = load_text(tmp_path, f"nika: a\nsecrets: {{key: hunter2}}\ntasks: {{a: {{{LOG}}}}}").findings
    assert finding.code == "NIKA-PARSE-014"
    assert "hunter2" not in finding.detail + finding.fix


def test_cycle_finding_omits_downstream_tasks(tmp_path):
    tasks = {
        name: {"after": {producer: "success"}, "exec": {"shell": "x"}} for name, producer in ("za", "ab", "bc", "ca")
    }
    (finding,) = load_text(tmp_path, json.dumps({"nika": "cycle", "tasks": tasks})).findings
    assert "a → b → c → a" in finding.detail


def test_portable_rejects_each_extension(tmp_path):
    details = " ".join(finding.detail for finding in load_text(tmp_path, MAP_FORM, portable=True).findings)
    for key in ("fence", "propose", "request", "allow", "commands"):
        assert f"`{key}` is" in details
    assert get_codes(load_text(tmp_path, LIST_FORM, portable=True)) == ["PARSE-022"]
    assert (
        get_codes(load_text(tmp_path, f"\ufeffnika: a # e\u0301\ntasks: {{a: {{{LOG}}}}}", portable=True))
        == ["YAML-011"] * 2
    )


def test_long_chain_does_not_exceed_the_recursion_limit(tmp_path):
    tasks = "".join(
        f"  t{index + 1}: {{after: {{t{index}: success}}, exec: {{shell: x}}}}\n" for index in range(10_000)
    )
    result = load_text(tmp_path, f"nika: long\ntasks:\n  t0: {{{LOG}}}\n{tasks}")
    assert result.findings == []
    assert len(compute_waves(result.workflow)) == 10_001


def test_missing_misencoded_and_endless_files_are_rejected(tmp_path):
    with pytest.raises(UsageError, match="USAGE-002"):
        load_workflow_file("absent.nika", root=str(tmp_path))
    (tmp_path / "utf16.nika").write_text(MAP_FORM, "utf-16")
    assert get_codes(load_workflow_file("utf16.nika", root=str(tmp_path))) == ["YAML-011"]
    assert get_codes(load_workflow_file("/dev/zero", root=str(tmp_path))) == ["YAML-010"]


@pytest.mark.parametrize(("text", "expected_seconds"), [("1h30m", 5400), ("2.5s", 2.5), ("1m500ms", 60.5)])
def test_duration_is_converted_to_seconds(text, expected_seconds):
    assert parse_duration(text) == expected_seconds


@pytest.mark.parametrize("text", ["", "30", "2d", "30m1h", "1s1s", "-1s"])
def test_invalid_duration_raises(text):
    with pytest.raises(ValueError, match=r"duration|units"):
        parse_duration(text)


def test_editor_schema_agrees_with_the_parser(capsys):
    assert main(["schema"]) == 0
    validator = jsonschema_rs.validator_for(json.loads(capsys.readouterr().out))
    assert [error.message for error in validator.iter_errors(load_yaml(MAP_FORM))] == []
    for valid, invalid in (("max_turns", "max_turn"), ("plan: success", "plan: done"), ("  tidy:", "  Tidy:")):
        assert not validator.is_valid(load_yaml(MAP_FORM.replace(valid, invalid)))
    assert main(["schema", "--settings"]) == 0
    assert jsonschema_rs.is_valid(json.loads(capsys.readouterr().out), {"sandbox": "off"})
