import json

import pytest
from support.project import PRICED_SETTINGS
from support.triggers import ECHO_WORKFLOW, WEBHOOK, write_trigger

import nika
from nika.cli.main import main

UNBOUNDED_WORKFLOW = """
    nika: each
    model: openai/paid
    inputs: {rows: {type: {array: string}, default: []}}
    tasks:
      ask: {for_each: {items: "${{ inputs.rows }}"}, infer: {prompt: "${{ item }}", max_tokens: 9}}
"""
SENDING_WORKFLOW = """
    nika: send
    inputs: {text: {type: string, default: notes.txt}}
    permits: {tools: ["nika:read", "nika:fetch"], fs: {read: ["./**"]}, net: {http: [example.com]}}
    tasks:
      read: {invoke: {tool: "nika:read", args: {path: "${{ inputs.text }}"}}}
      send:
        with: {content: "${{ tasks.read.output }}"}
        invoke: {tool: "nika:fetch", args: {url: "https://example.com", method: POST, body: "${{ with.content }}"}}
"""


@pytest.fixture(autouse=True)
def working_directory(project, monkeypatch):
    monkeypatch.chdir(project.root)


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ('schedule: "0 25 * * *"', "bad hour"),
        ('schedule: "0 9 * *"', "has 4 field(s)"),
        ('schedule: "0 9 30 2 *"', "bad day-of-month"),
        ('timezone: Europe/Pariss\n    schedule: "@daily"', "Did you mean `Europe/Paris`?"),
        ('missed: some\n    schedule: "@daily"', "`missed` must be"),
        ("overlap: queue\n    files: a", "only to a trigger with `schedule`"),
        ("webhook: {secret_env: UNSET_VARIABLE}", "UNSET_VARIABLE is not set"),
        ('files: "."', "is a directory"),
        ("inputs: {txt: a}\n    files: a", "Did you mean `text`?"),
        ("inputs: {text: 7}\n    files: a", "does not fit its type"),
        ('inputs: {text: "${{ trigger.body }}"}\n    files: a', "`trigger.body` has no value in a `files` trigger"),
        ('when: "${{ secrets.key }}"\n    files: a', "`secrets.key` has no value"),
        ('when: "${{ 1 == }}"\n    files: a', "1 =="),
    ],
)
def test_server_refuses_an_invalid_trigger_with_its_line(project, capsys, entry, expected_message):
    project.write("job.nika", ECHO_WORKFLOW)
    project.write("nika.yaml", f"triggers:\n  job:\n    workflow: job.nika\n    {entry}\n")

    assert main(["serve", "--port", "0"]) == 3
    error = capsys.readouterr().err
    assert "nika.yaml, line 4:" in error
    assert expected_message in error


@pytest.mark.parametrize(
    ("workflow", "expected_message"),
    [
        (None, "job.nika"),
        ("nika: job\ntasks: 7", "nika check job.nika"),
        (ECHO_WORKFLOW.replace("default: none", "required: true"), "input `text` is required"),
        (UNBOUNDED_WORKFLOW, "has no cost ceiling"),
    ],
)
def test_server_refuses_a_workflow_that_the_trigger_cannot_start(project, capsys, workflow, expected_message):
    project.write("nika.yaml", 'triggers:\n  job: {workflow: job.nika, schedule: "@daily"}')
    if workflow:
        project.write("job.nika", workflow)

    assert main(["serve", "--port", "0"]) == 3
    error = capsys.readouterr().err
    assert "nika.yaml, line 2:" in error
    assert expected_message in error


@pytest.mark.parametrize(("fields", "settings"), [(", max_cost_usd: 1", ""), ("", "daily_cost_usd: 1\n")])
def test_budget_stands_in_for_a_cost_ceiling(project, fields, settings):
    write_trigger(project, 'schedule: "@daily"' + fields, UNBOUNDED_WORKFLOW, PRICED_SETTINGS + settings)
    assert main(["triggers"]) == 0


def test_local_model_needs_no_budget(project):
    write_trigger(project, 'schedule: "@daily"', UNBOUNDED_WORKFLOW.replace("openai/paid", "ollama/small"))
    assert main(["triggers"]) == 0


@pytest.mark.parametrize(
    ("fields", "expected_codes"),
    [
        (WEBHOOK, ["NIKA-SEC-009"]),
        ('files: "*.txt", inputs: {text: "${{ trigger.path }}"}', ["NIKA-SEC-009"]),
        ("webhook: {secret_env: HOOK_SECRET}, inputs: {text: fixed.txt}", []),
        ('schedule: "@daily", inputs: {text: "${{ trigger.scheduled_for }}"}', []),
    ],
)
def test_values_of_a_sender_are_untrusted_content(project, fields, expected_codes):
    write_trigger(project, fields, SENDING_WORKFLOW)
    assert [error.code for error in nika.check("./job.nika", cwd=project.root).errors] == expected_codes


def test_finding_names_the_trigger(project):
    write_trigger(project, WEBHOOK, SENDING_WORKFLOW)
    assert "trigger `job` → read → send" in nika.check("job.nika", cwd=project.root).errors[0].detail


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["triggers", "fire", "job"]])
def test_trigger_needs_trust(project, monkeypatch, capsys, command):
    monkeypatch.delenv("NIKA_TRUST")
    write_trigger(project, 'schedule: "@daily"')
    assert main(command) == 3
    assert "`nika trust`" in capsys.readouterr().err


def test_trust_prints_the_triggers_and_lasts_until_they_change(project, monkeypatch, capsys):
    monkeypatch.delenv("NIKA_TRUST")
    write_trigger(project, 'schedule: "@daily"')
    main(["trust"])
    assert "trigger `job`" in capsys.readouterr().out
    write_trigger(project, 'schedule: "@daily"', settings="# a comment moves every line\n")
    assert main(["triggers", "fire", "job"]) == 0
    write_trigger(project, 'schedule: "@hourly"')
    assert main(["triggers", "fire", "job"]) == 3


def test_fire_runs_the_workflow_and_becomes_the_last_result(project, capsys):
    write_trigger(project, WEBHOOK)
    project.write("body.json", '\ufeff{"text": "by hand"}')

    assert main(["triggers", "fire", "job", "--body", "@body.json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == "by hand"
    main(["triggers", "--json"])
    assert json.loads(capsys.readouterr().out)[0]["last"]["state"] == "success"
    main(["triggers", "history", "job"])
    assert nika.runs(cwd=project.root)[0].id in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["jbo"], "Did you mean `job`?"), (["job"], "--body JSON"), (["job", "--path", "job.nika"], "takes no path")],
)
def test_fire_says_what_is_missing(project, capsys, arguments, expected_message):
    write_trigger(project, WEBHOOK)
    assert main(["triggers", "fire", *arguments]) == 3
    assert expected_message in capsys.readouterr().err
