"""Task execution: edges, fan-out, retries, recovery, unwind tasks and child workflows."""

import json
import signal
import time
from email.utils import formatdate

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, get_task_statuses, wait_until

FAIL = '{tool: "nika:assert", args: {condition: false, message: no}}'
PASS = '{tool: "nika:assert", args: {condition: true}}'


def build_workflow(tasks, header=""):
    return f"nika: graph\nmodel: openai/m\n{header}\ntasks:\n{tasks}".replace("FAIL", FAIL).replace("PASS", PASS)


def test_failure_cancels_only_its_dependents(project):
    result = project.run(
        build_workflow("""
  bad: {group: all, invoke: FAIL}
  off: {group: all, when: false, invoke: PASS}
  blocked: {group: all, with: {x: "${{ tasks.bad.output }}"}, invoke: PASS}
  rescue: {after: {bad: failure}, invoke: PASS}
  report:
    with: {all: "${{ group.all }}"}
    invoke: {tool: "nika:jq", args: {input: "${{ with.all }}", expression: "map([.id, .status, .error.code])"}}
""")
    )
    assert result.state == "failure"
    assert result.tasks["blocked"].blocked_by == "bad"
    assert result.tasks["rescue"].status == "success"
    assert result.tasks["report"].output == [
        ["bad", "failure", "NIKA-BUILTIN-ASSERT-001"],
        ["off", "skipped", None],
        ["blocked", "cancelled", None],
    ]


def test_fan_out_preserves_order_and_max_parallel(project, model):
    model.script = lambda request: Answer(request.prompt, delay=0.03 if request.prompt == "0" else 0.005)
    result = project.run(
        build_workflow("""
  each:
    for_each: {items: [0, 1, 2, 3, 4, 5, 6, 7], max_parallel: 3}
    when: ${{ item != 5 }}
    infer: {prompt: "${{ item }}"}
    extract: {number: tonumber}
outputs: {numbers: "${{ tasks.each.number }}"}
""")
    )
    assert result.outputs == {"numbers": [0, 1, 2, 3, 4, None, 6, 7]}
    assert model.peak_concurrency <= 3


def test_each_failed_item_is_named_with_its_code_and_message(project, model):
    answers = {
        "a": Answer("overloaded", status=500),
        "b": "fine",
        "c": Answer("", tokens=9),
        "d": Answer("no", status=400),
    }
    model.script = lambda request: answers[request.prompt]
    project.write_workflow(
        build_workflow('  each: {for_each: {items: [a, b, c, d], fail_fast: false}, infer: {prompt: "${{ item }}"}}')
    )
    completed = project.run_cli("run", WORKFLOW_FILE)
    for line in ("item 0: NIKA-INFER-001", "overloaded", "item 2: NIKA-INFER-004", "item 3: NIKA-INFER-001"):
        assert line in completed.stderr
        assert line in project.run_cli("trace", "show").stdout
    assert sorted(frame["item"] for frame in project.read_frames("item_failed")) == [0, 2, 3]


def test_fail_fast_starts_no_further_item(project, model):
    model.script = lambda request: Answer(status=400) if request.prompt == "1" else "ok"
    result = project.run(
        build_workflow('  each: {for_each: {items: [0, 1, 2], max_parallel: 1}, infer: {prompt: "${{ item }}"}}')
    )
    assert result.state == "failure"
    assert len(model.requests) == 2


def test_exceeding_max_items_runs_no_item(project, model):
    text = build_workflow(
        '  each: {for_each: {items: "${{ inputs.rows }}", max_items: 2}, infer: {prompt: hi}}',
        "inputs: {rows: {type: {array: integer}}}",
    )
    assert project.run(text, inputs={"rows": [1, 2, 3]}).error["code"] == "NIKA-FENCE-008"
    assert not model.requests


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_honors_retry_after(project, model, as_date):
    retry_after = formatdate(time.time() + 120, usegmt=True) if as_date else "120"
    model.set_answers(Answer(status=429, headers={"Retry-After": retry_after}), "ok")
    result = project.run(
        build_workflow("  ask: {retry: {max_attempts: 2, backoff_ms: 1}, infer: {prompt: hi}}", "run: {clock: virtual}")
    )
    assert result.tasks["ask"].attempts == 2
    assert 60_000 <= project.read_frames("task_retrying")[0]["delay_ms"] <= 121_000


def test_retry_delay_beyond_timeout_fails_with_original_error(project, model):
    model.set_answers(Answer(status=429, headers={"Retry-After": "600"}))
    result = project.run(build_workflow('  ask: {timeout: "30s", retry: {max_attempts: 2}, infer: {prompt: hi}}'))
    assert result.error["code"] == "NIKA-INFER-001"
    assert len(model.requests) == 1


def test_timeout_names_its_key_and_excludes_queue_time(project, model):
    model.script = lambda request: Answer("ok", delay=60 if request.prompt == "slow" else 0.3)
    result = project.run(build_workflow('  ask: {timeout: "100ms", infer: {prompt: slow}}'))
    assert result.error["code"] == "NIKA-TIMEOUT-001"
    assert "`timeout:`" in result.error["message"]
    project.write("nika.yaml", "nika: p\nlimits: {openai: {concurrency: 1}}")
    queued = build_workflow(
        '  each: {for_each: {items: [1, 2, 3, 4, 5, 6, 7, 8]}, timeout: "2s", infer: {prompt: quick}}'
    )
    assert project.run(queued).state == "success"


def test_recovery_waits_for_its_source(project):
    result = project.run(
        build_workflow("""
  live: {invoke: FAIL, on_error: {recover: "${{ tasks.cache.output }}"}}
  pause: {invoke: {tool: "nika:wait", args: {duration: 20ms}}}
  cache: {after: {pause: success}, invoke: {tool: "nika:jq", args: {input: 7, expression: .}}}
  lost: {invoke: FAIL, on_error: {recover: "${{ tasks.broken.output }}"}}
  broken: {invoke: FAIL}
""")
    )
    assert (result.tasks["live"].output, result.tasks["live"].cause) == (7, "recovered")
    assert result.tasks["lost"].error["code"] == "NIKA-BUILTIN-ASSERT-001"
    assert get_task_statuses(project.run(pause_before=["cache"]))["live"] == "waiting"


def test_unwind_runs_before_dependents_and_its_failure_does_not_propagate(project):
    result = project.run(
        build_workflow("""
  work: {invoke: PASS}
  cleanup: {after: {work: unwind}, invoke: FAIL}
  more: {after: {cleanup: unwind}, invoke: PASS}
  next: {after: {work: success}, invoke: PASS}
  never: {when: false, invoke: PASS}
  idle: {after: {never: unwind}, invoke: PASS}
""")
    )
    order = [frame["task"] for frame in project.read_frames("task_started")]
    assert result.state == "success"
    assert order == ["work", "cleanup", "more", "next"]
    assert result.tasks["idle"].status == "skipped"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_run_and_executes_unwind_tasks(project, model, signal_number):
    model.set_answers(Answer(delay=60))
    project.write(
        "child.nika.yaml",
        "nika: child\nmodel: openai/m\ntasks:\n  ask: {infer: {prompt: hi}}\n  wipe: {after: {ask: unwind}, invoke: "
        + PASS
        + "}",
    )
    project.write_workflow(
        build_workflow("""
  work: {for_each: {items: [1, 2]}, invoke: {workflow: ./child.nika.yaml}}
  cleanup: {after: {work: unwind}, invoke: PASS}
  next: {after: {work: terminal}, invoke: PASS}
""")
    )
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: len(model.requests) == 2)
    process.send_signal(signal_number)
    assert process.wait(30) == 130
    assert project.run_cli("trace", "verify").returncode == 0
    tasks = json.loads(project.run_cli("trace", "show", "--json").stdout)["tasks"]
    assert [tasks[name]["status"] for name in ("work", "cleanup", "next")] == ["cancelled", "success", "cancelled"]
    assert tasks["work[0]/wipe"]["status"] == tasks["work[1]/wipe"]["status"] == "success"


def test_child_retry_repeats_only_failed_tasks(project, model):
    project.write(
        "child.nika.yaml",
        """
        nika: child
        model: openai/m
        inputs: {word: {type: string, required: true}}
        tasks:
          first: {infer: {prompt: "${{ inputs.word }}"}}
          second: {with: {x: "${{ tasks.first.output }}"}, infer: {prompt: "${{ with.x }}"}}
        outputs: {text: "${{ tasks.second.output }}"}
        """,
    )
    model.set_answers("one", Answer(status=500), "two")
    result = project.run(
        build_workflow(
            "  call: {retry: {max_attempts: 2, backoff_ms: 1}, invoke: {workflow: ./child.nika.yaml, args: {word: hi}}}"
        )
    )
    assert result.tasks["call"].output == {"text": "two"}
    assert [request.prompt for request in model.requests] == ["hi", "one", "one"]


def test_seeded_runs_write_identical_traces(project):
    text = build_workflow(
        """
  ids: {for_each: {items: [1, 2, 3]}, invoke: {tool: "nika:uuid"}}
  delay: {invoke: {tool: "nika:wait", args: {duration: 1h}}}
  late: {timeout: 1m, on_error: {skip: true}, invoke: {tool: "nika:wait", args: {duration: 2m}}}
""",
        "run: {entropy: {seeded: 7}, clock: virtual}",
    )
    first, second = project.run(text), project.run(text)
    assert first.head == second.head
    assert first.trace != second.trace
    assert len(set(first.tasks["ids"].output)) == 3
    assert first.tasks["delay"].duration_ms == 3_600_000
    assert get_task_statuses(first)["late"] == "skipped"


@pytest.mark.parametrize(
    "declared, text, value",
    [
        ("{type: string}", "1.10", "1.10"),
        ("{type: string}", '"quoted"', '"quoted"'),
        ("{type: integer}", "5", 5),
        ("{type: {array: string}}", '["a"]', ["a"]),
    ],
)
def test_variable_is_parsed_by_declared_type(project, declared, text, value):
    workflow = build_workflow('  a: {invoke: PASS}\noutputs: {x: "${{ inputs.x }}"}', f"inputs: {{x: {declared}}}")
    assert project.run(workflow, variables={"x": text}).outputs == {"x": value}


def test_log_emit_and_inspect_tools(project):
    project.write_workflow(
        build_workflow(r"""
  ask: {infer: {prompt: hi}}
  say: {after: {ask: success}, invoke: {tool: "nika:log", args: {message: "red \e[31m alert", level: warn}}}
  tell: {invoke: {tool: "nika:emit", args: {event_type: order.shipped, payload: {id: 1}}}}
  cost: {after: {say: success}, invoke: {tool: "nika:inspect", args: {view: cost}}}
outputs: {cost: "${{ tasks.cost.output }}"}
""")
    )
    completed = project.run_cli("run", WORKFLOW_FILE)
    assert json.loads(completed.stdout)["cost"] == {
        "total_usd": None,
        "by_task": {"ask": None},
        "by_provider": {"openai": None},
    }
    assert "warn [say] red" in completed.stderr
    assert "\x1b" not in completed.stderr
    assert project.read_frames("event_emitted")[0]["data"] == {"event_type": "order.shipped", "payload": {"id": 1}}
