"""What a workflow can read about its failures and its run, and how `for_each` and `exec` decide their outcome."""

import threading
from datetime import datetime, timedelta, timezone

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE

import nika

PACED_WORKFLOW = """
    nika: paced
    model: openai/m
    run: {clock: virtual}
    tasks:
      ask:
        for_each: {items: [a, b, c, d], min_interval: 10m OPTIONS}
        infer: {prompt: "${{ item }}"}
    outputs: {duration_ms: "${{ tasks.ask.duration_ms }}"}
"""
SCHEDULED_WORKFLOW = """
    nika: scheduled
    tasks:
      call: {invoke: {workflow: ./child.nika}}
      sure: {invoke: {tool: "nika:prompt", args: {message: Go}}}
    outputs: {time: "${{ tasks.call.output.time }}", missed: "${{ run.missed }}"}
"""
SCHEDULED_CHILD = """
    nika: child
    tasks: {log: {invoke: {tool: "nika:log", args: {message: hello}}}}
    outputs: {time: "${{ run.scheduled_for }}"}
"""


def test_rows_pair_each_item_with_its_output_and_error(project):
    result = project.run("""
        nika: rows
        tasks:
          probe:
            for_each: {items: [1, -1]}
            invoke: {tool: "nika:assert", args: {condition: "${{ item > 0 }}", message: negative}}
            on_error: {recover: {code: "${{ error.code }}", status: "${{ error.details.http.status }}"}}
          codes:
            with: {rows: "${{ tasks.probe.items }}"}
            for_each: {items: "${{ with.rows }}"}
            invoke: {tool: "nika:value", args: {value: "${{ item.error.code }}"}}
        outputs: {rows: "${{ tasks.probe.items }}", codes: "${{ tasks.codes.output }}"}
    """)
    passed_row, failed_row = result.outputs["rows"]
    assert passed_row == {"item": 1, "output": True, "error": None}
    assert failed_row["output"] == {"code": "NIKA-BUILTIN-ASSERT-001", "status": None}
    assert failed_row["error"].keys() == {"code", "category", "message", "details", "transient"}
    assert result.outputs["codes"] == [None, "NIKA-BUILTIN-ASSERT-001"]
    assert result.tasks["probe"].cause == "recovered"


def test_recovery_reads_a_masked_message_of_bounded_length(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "token-of-the-test")
    result = project.run(
        """
        nika: masked
        inputs: {text: {type: string, required: true}}
        secrets: {token: {source: env, key: TOKEN, egress: [{to: "nika:assert"}, {to: outputs}]}}
        tasks:
          fail:
            invoke: {tool: "nika:assert", args: {condition: false, message: "${{ secrets.token }}${{ inputs.text }}"}}
            on_error:
              recover: {has_secret: "${{ error.message.contains('token-of') }}", text: "${{ error.message }}"}
        outputs: {recovered: "${{ tasks.fail.output }}"}
        """,
        inputs={"text": "é" * 5000},
    )
    assert result.outputs["recovered"]["has_secret"] is False
    assert len(result.outputs["recovered"]["text"].encode()) <= 4096


def test_recovery_reads_the_error_of_the_last_attempt(project):
    project.write("attempts.log", "")
    result = project.run("""
        nika: attempts
        permits: {exec: true, fs: {read: [./attempts.log], write: [./attempts.log]}}
        tasks:
          flaky:
            exec: {shell: "echo x >> attempts.log; exit $(wc -l < attempts.log)"}
            retry: {max_attempts: 3, backoff_ms: 0, on_codes: [NIKA-EXEC-001]}
            on_error: {recover: "${{ error.details.exit_code }}"}
    """)
    assert result.tasks["flaky"].output == 3


def test_recovered_value_of_the_wrong_type_fails_the_task(project):
    result = project.run("""
        nika: typed
        tasks:
          count:
            invoke: {tool: "nika:assert", args: {condition: false}}
            returns: integer
            on_error: {recover: "${{ error.code }}"}
    """)
    assert result.tasks["count"].error["code"] == "NIKA-TYPE-101"


def test_for_each_over_the_null_of_a_skipped_task_is_skipped(project):
    result = project.run("""
        nika: skips
        tasks:
          off: {when: false, invoke: {tool: "nika:uuid"}}
          log: {invoke: {tool: "nika:log", args: {message: hello}}}
          after_skip: {with: {x: "${{ tasks.off.output }}"}, for_each: {items: "${{ with.x }}"}, exec: {shell: "true"}}
          after_null: {with: {x: "${{ tasks.log.output }}"}, for_each: {items: "${{ with.x }}"}, exec: {shell: "true"}}
        permits: {exec: true}
    """)
    assert result.tasks["after_skip"].status == "skipped"
    assert result.tasks["after_null"].error["code"] == "NIKA-VAR-006"


def test_min_interval_separates_the_starts_of_concurrent_items(project):
    assert project.run(PACED_WORKFLOW.replace("OPTIONS", "")).outputs["duration_ms"] == 30 * 60_000


def test_resume_after_a_deadline_delays_and_repeats_no_finished_item(project, model):
    result = project.run(PACED_WORKFLOW.replace("OPTIONS", ", max_parallel: 1, deadline: 15m"))
    assert result.tasks["ask"].error["code"] == "NIKA-TIMEOUT-001"
    assert [request.prompt for request in model.requests] == ["a", "b"]
    assert project.resume().outputs["duration_ms"] == 10 * 60_000
    assert [request.prompt for request in model.requests] == ["a", "b", "c", "d"]


def test_deadline_cancels_running_items_and_stays_failed_while_the_run_is_paused(project, model):
    model.script = lambda request: Answer("late", hold=threading.Event())
    result = project.run("""
        nika: late
        model: openai/m
        tasks:
          ask:
            for_each: {items: [a, b], deadline: 100ms}
            infer: {prompt: "${{ item }}"}
            on_error: {recover: ignored}
          sure: {after: {ask: failure}, invoke: {tool: "nika:prompt", args: {message: Continue}}}
    """)
    assert result.tasks["ask"].cause == "timeout"
    model.script = lambda request: "early"
    resumed = project.resume(answers={"sure": True})
    assert resumed.tasks["ask"].error["code"] == "NIKA-TIMEOUT-001"
    assert resumed.tasks["sure"].output is True


@pytest.mark.parametrize(
    ("settings", "exit_code", "expected_status"),
    [
        ("ok_exit: [0, 1]", 1, "success"),
        ("ok_exit: [0, 1]", 2, "failure"),
        ("ok_exit: [1]", 0, "failure"),
        ("ok_exit: [0], capture: structured", 1, "failure"),
    ],
)
def test_ok_exit_decides_the_outcome(project, settings, exit_code, expected_status):
    result = project.run(f"""
        nika: exits
        permits: {{exec: true}}
        tasks: {{run: {{exec: {{shell: "exit {exit_code}", {settings}}}}}}}
    """)
    assert result.tasks["run"].status == expected_status


def test_scheduled_time_reaches_children_and_survives_a_resume(project):
    project.write("child.nika", SCHEDULED_CHILD)
    moment = datetime(2027, 1, 4, 10, tzinfo=timezone(timedelta(hours=1)))
    missed = {"first": "2027-01-02T09:00:00Z", "last": "2027-01-03T09:00:00Z", "count": 2}
    project.run(SCHEDULED_WORKFLOW, scheduled_for=moment, missed=missed)
    with pytest.raises(nika.UsageError, match="keeps the run's `scheduled_for`"):
        project.resume(scheduled_for="2027-01-05T09:00:00Z")
    assert project.resume(answers={"sure": True}).outputs == {"time": "2027-01-04T09:00:00Z", "missed": missed}


def test_scheduled_time_defaults_to_the_start_of_the_first_attempt(project):
    project.write("child.nika", SCHEDULED_CHILD)
    project.run(SCHEDULED_WORKFLOW)
    outputs = project.resume(answers={"sure": True}).outputs
    (manifest,) = project.read_frames("workflow_started")
    assert datetime.fromisoformat(outputs["time"]).timestamp() == manifest["began_ns"] // 10**9
    assert outputs["missed"] is None


def test_scheduled_time_without_an_offset_is_refused(project):
    project.write_workflow(SCHEDULED_CHILD)
    completed = project.run_cli("run", WORKFLOW_FILE, "--scheduled-for", "2027-01-04 09:00")
    assert "must be a time with a UTC offset" in completed.stderr


@pytest.mark.parametrize(("word", "expected"), [("Yes", True), ("n", False)])
def test_default_of_a_confirmation_may_be_a_word(project, word, expected):
    result = project.run(f"""
        nika: words
        tasks: {{sure: {{invoke: {{tool: "nika:prompt", args: {{message: Go, default: {word}}}}}}}}}
    """)
    assert result.tasks["sure"].output is expected
