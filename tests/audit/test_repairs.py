import json
import re

import pytest
from support.sample_workflows import LIST_FORM, MAP_FORM

from nika.audit.check import check_text
from nika.audit.repairs.pipeline import repair_workflow
from nika.language.yaml_parser import load_yaml
from nika.project.settings import load_project

CONVERTED = """\
# a heading
nika: older
# its name
# Greets people
model: mock/echo
inputs:
  names:
    type:
      array: string
    default: [ann, bo]  # who
  loud: {type: bool, default: false}
const:
  GREETING: hello
permits:
  exec: true
tasks:
  # first
  draft:  # the draft
    infer:
      prompt: |
        ${{ const.GREETING }}, in a word. # not a comment
        \\${{ vars.untouched }}
      max_tokens: 5
    extract:
      size: length

  maybe:
    when: ${{ inputs.loud == true }}
    exec: {shell: "echo loud"}

  greet:
    # for its text
    with:
      maybe_output: "${{ tasks.maybe.output }}"
      draft_output: "${{ tasks.draft.output }}"
    for_each:
      items: ${{ inputs.names }}
      max_parallel: 1  # in order
    exec:
      command: [echo, "${{ item }}", "${{ with.draft_output }}", "${{ 'tasks.draft.size' }}"]
  # always
  greet_finally_1:
    after: { greet: unwind }
    exec: {command: [echo, "${{ tasks.greet.status }}"]}

  rescue: {with: { greet_status: "${{ tasks.greet.status }}" }, when: "${{ with.greet_status == 'failure' }}", \
exec: {command: [echo, oh]}}
outputs:
  said: ${{ tasks.greet.output }}
  to: ${{ inputs.names }}
"""


@pytest.fixture
def project(tmp_path):
    return load_project(str(tmp_path))


def test_list_form_converts_to_map_form_with_comments(project):
    assert repair_workflow(LIST_FORM, "-", project).text == CONVERTED
    report = check_text(CONVERTED, project, portable=True)
    assert report.errors == []
    assert report.waves == check_text(LIST_FORM, project).waves


def test_bom_and_crlf_are_preserved(project):
    windows_text = "\ufeff" + LIST_FORM.replace("\n", "\r\n")
    assert repair_workflow(windows_text, "-", project).text == "\ufeff" + CONVERTED.replace("\n", "\r\n")


def test_other_layouts_convert_to_the_same_data(project):
    header, rest = LIST_FORM.split("tasks:\n")
    tasks, outputs = rest.split("outputs:")
    unindented = f"{header}tasks:\n{re.sub('(?m)^  ', '', tasks)}outputs:{outputs}"
    assert load_yaml(repair_workflow(unindented, "-", project).text) == load_yaml(CONVERTED)
    data = load_yaml(LIST_FORM)
    del data["description"]
    for indent in (None, 2):
        assert json.loads(repair_workflow(json.dumps(data, indent=indent), "-", project).text) == load_yaml(CONVERTED)


@pytest.mark.parametrize("text", [MAP_FORM, CONVERTED])
def test_valid_map_form_is_unchanged(project, text):
    assert repair_workflow(text, "-", project) == (text, [])


def test_edge_without_map_form_equivalent_aborts_conversion(project):
    reads_after_failure = LIST_FORM.replace("[echo, oh]", '[echo, "${{ tasks.greet.output }}"]')
    text, (note,) = repair_workflow(reads_after_failure, "-", project)
    assert text == reads_after_failure
    assert "`rescue` may run after `greet`" in note


def test_constant_that_would_change_meaning_aborts_conversion(project):
    original = LIST_FORM.replace("GREETING: hello", "GREETING: {type: string, value: hello}")
    assert repair_workflow(original, "-", project) == (
        original,
        ["left as it is: `const` would not mean the same in the map form"],
    )


def test_map_form_tasks_are_repaired_independently(project):
    text, notes = repair_workflow(
        """\
nika: mended
model: mock/echo
tasks:
  a:
    id: a
    infer: {prompt: one}
  b:
    depends_on: [a]  # first
    infer: {prompt: two}
  c:
    with: {a_output: mine}
    after: {b: succeeded}
    infer: {prompt: "${{ with.a_output }} ${{ tasks.a.output }}"}
  d:
    after: {a: failure}
    infer: {prompt: "${{ tasks.a.output }}"}
""",
        "-",
        project,
    )
    tasks = load_yaml(text)["tasks"]
    assert tasks["b"]["after"] == {"a": "success"}
    assert "# first" in text
    assert tasks["c"]["with"] == {"a_output": "mine", "a_output_": "${{ tasks.a.output }}"}
    assert [(error.code, error.task) for error in check_text(text, project).errors] == [("NIKA-VAR-021", "d")]
    assert notes[-1].startswith("not repaired: `d`")


def test_scalar_depends_on_is_repaired(tmp_path):
    text = "nika: a\ntasks:\n  a: {exec: {command: [make]}}\n  b:\n    depends_on: a\n    exec: {command: [make]}\n"
    repaired, _ = repair_workflow(text, "a.nika.yaml", load_project(str(tmp_path)))
    assert load_yaml(repaired)["tasks"]["b"] == {"after": {"a": "success"}, "exec": {"command": ["make"]}}


def test_conversion_notes_the_permits_that_it_could_not_derive(project):
    notes = repair_workflow(LIST_FORM, "-", project).notes
    assert any(note.startswith("not derived: any file that the programs of") for note in notes)


def repair_task(project, task, envelope=""):
    text = f"nika: sample\nmodel: mock/echo\n{envelope}\ntasks:\n  first: {{infer: {{prompt: a}}}}\n  second: {task}\n"
    repaired, notes = repair_workflow(text, "-", project)
    return load_yaml(repaired), notes


@pytest.mark.parametrize(
    "task",
    [
        "{infer: {prompt: b}, on_error: {fallback: ollama/llama3.2}}",
        "{agent: {prompt: b}, on_error: {fallback: [openai/a, openai/b]}}",
        "{infer: {prompt: b}, on_error: {fallback: {model: openai/a}}}",
        '{infer: {prompt: b}, on_error: {fallback: "${{ inputs.backup_model }}"}}',
        '{invoke: {tool: "nika:gate"}, on_error: {fallback: "${{ const.backup_model }}"}}',
        "{exec: {command: [make]}, on_error: {fallback: first}}",
        '{exec: {command: [make]}, on_error: {fallback: "cat ${{ const.cache }}"}}',
    ],
)
def test_fallback_that_may_not_be_a_value_is_left(project, task):
    workflow, notes = repair_task(project, task)
    assert workflow["tasks"]["second"] == load_yaml(task)
    assert notes[0].startswith("not repaired: `second`")


@pytest.mark.parametrize(
    "task",
    [
        '{infer: {prompt: b}, on_error: {fallback: "${{ tasks.first.output }}"}}',
        '{exec: {command: [make]}, on_error: {fallback: "${{ const.cached }}"}}',
        "{infer: {prompt: b}, on_error: {value: unknown}}",
    ],
)
def test_retired_recovery_value_becomes_recover(project, task):
    workflow, _ = repair_task(project, task)
    assert list(workflow["tasks"]["second"]["on_error"]) == ["recover"]


@pytest.mark.parametrize(
    "task",
    [
        "{infer: {prompt: b}, on_error: {fail_workflow: false}}",
        '{depends_on: [first], when: "${{ inputs.deploy == true }}", exec: {command: [deploy]}}',
        "{infer: {prompt: b}, on_finally: {exec: {command: [clean]}}}",
    ],
)
def test_task_with_ambiguous_meaning_is_left(project, task):
    workflow, _ = repair_task(project, task)
    assert workflow["tasks"]["second"] == load_yaml(task)


def test_env_that_processes_may_expect_does_not_become_const(project):
    workflow, _ = repair_task(project, "{exec: {command: [deploy]}}", "env: {DRY_RUN: '1'}")
    assert workflow["env"] == {"DRY_RUN": "1"}


def test_input_declaration_does_not_become_its_own_default(project):
    workflow, _ = repair_task(project, "{infer: {prompt: b}}", "vars: {count: {default: 3}}")
    assert workflow["inputs"] == {"count": {"type": "number", "default": 3}}


def test_array_input_still_accepts_items_unlike_its_default(project):
    workflow, _ = repair_task(project, "{infer: {prompt: b}}", "inputs: {rows: {type: array, default: [a]}}")
    workflow["inputs"]["rows"]["default"] = [1, {"a": 2}]
    assert check_text(json.dumps(workflow), project).errors == []
