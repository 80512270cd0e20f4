"""Runs on a healthy cluster."""

import base64
import json
import os
import shlex
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import pexpect
import pytest
from support.model_server import Answer, build_tool_call
from support.processes import is_running
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, get_task_statuses, wait_until

import nika

CHILD_WORKFLOW = """
    nika: child
    model: openai/m
    inputs: {name: {type: string, required: true}}
    tasks: {ask: {infer: {prompt: "child ${{ inputs.name }}"}}}
    outputs: {said: "${{ tasks.ask.output }}"}
"""
MIXED_WORKFLOW = """
    nika: mixed
    model: openai/m
    permits: {exec: true, tools: ["nika:read", "nika:write"], fs: {read: ["./in/**"], write: ["./out/**"]}}
    tasks:
      large: {invoke: {tool: "nika:read", args: {path: ./in/large.txt}}}
      sum: {with: {text: "${{ tasks.large.output }}"}, invoke: {tool: "nika:hash", args: {content: "${{ with.text }}"}}}
      binary: {exec: {shell: "printf '\\\\377\\\\000'", decode: bytes}}
      saved:
        with: {data: "${{ tasks.binary.output }}"}
        invoke: {tool: "nika:write", args: {path: ./out/binary, content: "${{ with.data }}"}}
      rows:
        for_each: {items: [a, b, c]}
        infer: {prompt: "row ${{ item }}"}
        extract: {loud: ascii_upcase}
      broken:
        retry: {max_attempts: 2, backoff_ms: 10, on_codes: [NIKA-EXEC-001]}
        on_error: {recover: fallback}
        exec: {shell: "exit 3"}
      late: {timeout: 200ms, on_error: {skip: true}, invoke: {tool: "nika:jq", args: {expression: "last(repeat(1))"}}}
      outside: {on_error: {skip: true}, invoke: {tool: "nika:read", args: {path: ./in/link}}}
      tidy: {after: {broken: unwind}, exec: {command: [echo, tidy]}}
      children:
        for_each: {items: [x, y]}
        invoke: {workflow: ./child.nika.yaml, args: {name: "${{ item }}"}}
      gate: {invoke: {tool: "nika:gate", args: {input: "a note", question: "Is it fine?", model: mock/echo}}}
      loop: {agent: {prompt: count, tools: ["nika:jq"]}}
    outputs:
      all: ["${{ tasks.sum.output }}", "${{ tasks.rows.loud }}", "${{ tasks.children.output }}"]
"""
QUESTION_WORKFLOW = """
    nika: asks
    model: openai/m
    tasks:
      draft: {infer: {prompt: draft}}
      sure: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Send it?"}}}
    outputs: {sure: "${{ tasks.sure.output }}"}
"""
SEQUENTIAL_WORKFLOW = """
    nika: steps
    model: openai/m
    tasks:
      first: {infer: {prompt: first}}
      second: {after: {first: success}, infer: {prompt: second}}
      third: {after: {second: terminal}, infer: {prompt: third}}
"""


def answer_request(request):
    if request.prompt == "count" and len(request.tool_results) < 2:
        return build_tool_call("nika:jq", expression=". + 1", input=len(request.tool_results))
    return f"about {request.prompt} {request.tool_results}"


def get_outcomes(result):
    return {
        name: (task.status, task.cause, task.output, task.error, task.attempts) for name, task in result.tasks.items()
    }


def test_results_equal_those_of_local_backend(cluster, project, model):
    model.script = answer_request
    project.write("in/large.txt", "läng " * 900_000)  # more than the server takes in a message
    project.write("private.txt", "no")
    (project.root / "in/link").symlink_to("../private.txt")
    (project.root / "out").mkdir()
    project.write("child.nika.yaml", CHILD_WORKFLOW)
    project.write_workflow(MIXED_WORKFLOW)
    completed = cluster.run("--json")
    remote_result = cluster.read_result()
    assert completed.returncode == 0
    assert completed.stdout == project.trace.read_text()
    assert (project.root / "out/binary").read_bytes() == b"\xff\x00"
    assert not list(project.root.glob(".nika/traces/*/temporal"))
    assert not list(project.root.glob(".nika/*/*.remote"))
    call_count = len(model.requests)
    assert get_task_statuses(project.resume())["large"] == "cached"
    assert len(model.requests) == call_count
    local_result = project.run()
    assert get_outcomes(remote_result) == get_outcomes(local_result)
    assert remote_result.outputs == local_result.outputs
    assert (remote_result.total.model_calls, remote_result.total.tool_calls) == (
        local_result.total.model_calls,
        local_result.total.tool_calls,
    )


def test_seeded_trace_equals_that_of_local_backend(cluster, project):
    local_result = project.run("""
        nika: seeded
        model: mock/echo
        run: {entropy: {seeded: 7}}
        tasks:
          id: {invoke: {tool: "nika:uuid"}}
          nap: {invoke: {tool: "nika:wait", args: {duration: 1h}}}
          say: {for_each: {items: [1, 2]}, infer: {prompt: "${{ item }}"}}
    """)
    assert cluster.run().returncode == 0
    assert cluster.read_result().head == local_result.head


def test_pure_effects_are_batched(cluster, project):
    chain = "".join(
        f'  t{n + 1}: {{with: {{n: "${{{{ tasks.t{n}.output }}}}"}}, '
        'invoke: {tool: "nika:jq", args: {expression: ". + 1", input: "${{ with.n }}"}}}\n'
        for n in range(150)
    )
    project.write_workflow(f"""nika: pure
tasks:
  t0: {{invoke: {{tool: "nika:jq", args: {{expression: "0"}}}}}}
{chain}  wide:
    for_each: {{items: {list(range(1500))}}}
    invoke: {{tool: "nika:jq", args: {{expression: ". * 2", input: "${{{{ item }}}}"}}}}
outputs: {{last: "${{{{ tasks.t150.output }}}}", wide: "${{{{ tasks.wide.output }}}}"}}
""")
    assert json.loads(cluster.run().stdout) == {"last": 150, "wide": list(range(0, 3000, 2))}
    events = Counter(event["eventType"] for history in cluster.fetch_histories() for event in history)
    assert events["EVENT_TYPE_ACTIVITY_TASK_SCHEDULED"] < 150


def test_budget_is_enforced_across_workers(cluster, project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    hold = threading.Event()
    model.set_answers(Answer("x", tokens=200, input_tokens=20, hold=hold))
    project.write_workflow(f"""
        nika: batch
        tasks:
          each:
            for_each: {{items: {list(range(20))}, fail_fast: false}}
            infer: {{model: openai/paid, prompt: "row ${{{{ item }}}}", max_tokens: 200}}
    """)
    command = cluster.start("--max-cost-usd=2.21")
    wait_until(lambda: len(model.requests) > 4)  # more than one worker takes
    hold.set()
    assert command.wait() == 1
    result = cluster.read_result()
    assert len(model.requests) == 10
    assert result.total.cost_usd == pytest.approx(model.billed_tokens / 1000)
    assert model.billed_tokens <= 2210
    assert {failure["code"] for failure in result.tasks["each"].failures} == {"NIKA-FENCE-001"}


def test_question_pauses_run_and_printed_command_resumes_it(cluster, project, model):
    project.write_workflow(QUESTION_WORKFLOW)
    paused = cluster.run()
    assert paused.returncode == 4
    assert "Send it?" in project.run_cli("inbox").stdout
    resume_arguments = paused.stderr.rpartition("Continue: nika ")[2].replace("true|false", "yes")
    resume_arguments = shlex.split(resume_arguments)
    assert cluster.server.address in resume_arguments
    assert json.loads(project.run_cli(*resume_arguments).stdout) == {"sure": True}
    assert get_task_statuses(cluster.read_result()) == {"draft": "cached", "sure": "success"}
    assert len(model.requests) == 1
    assert "NIKA-TRACE-005" in project.run_cli(*resume_arguments).stderr


def test_paused_run_resumes_on_either_backend(cluster, project, model):
    model.script = answer_request
    project.write_workflow(SEQUENTIAL_WORKFLOW)
    assert project.run(pause_before=["second", "third"]).state == "paused"
    assert cluster.run("--resume", "last").returncode == 4
    assert get_task_statuses(cluster.read_result()) == {"first": "cached", "second": "success", "third": "waiting"}
    assert project.resume().total.model_calls == 3
    assert [request.prompt for request in model.requests] == ["first", "second", "third"]


def test_process_output_is_reported_as_progress(cluster, project):
    project.write("nika.yaml", "sandbox: off")
    project.write_workflow("""
        nika: watched
        permits: {exec: true}
        fence: {supervisors: {dog: {owns: [talk], may: [stop], rules: [{watch: stall, after: 5m, do: stop}]}}}
        tasks:
          talk: {exec: {shell: "touch began; for n in $(seq 1500); do test -e go && break; echo $n; sleep 0.1; done"}}
    """)
    command = cluster.start()
    wait_until((project.root / "began").exists)
    wait_until(lambda: cluster.fetch_history_text().count('"signalName": "progress"') > 1)  # the first is the start
    project.write("go", "")
    assert command.wait() == 0


def test_time_in_worker_queue_does_not_count_against_timeout(cluster, project, model):
    hold = threading.Event()
    model.script = lambda request: Answer(request.prompt, hold=hold if request.prompt == "busy" else None)
    project.write_workflow(f"""
        nika: queued
        model: openai/m
        tasks:
          busy: {{for_each: {{items: {list(range(8))}}}, infer: {{prompt: busy}}}}
          delay: {{invoke: {{tool: "nika:wait", args: {{duration: 2s}}}}}}
          queued: {{after: {{delay: success}}, timeout: 3s, infer: {{prompt: queued}}}}
          past_timeout: {{after: {{delay: success}}, invoke: {{tool: "nika:wait", args: {{duration: 4s}}}}}}
    """)
    command = cluster.start()
    wait_until(lambda: len(model.requests) == 8)  # both workers are full
    wait_until(lambda: nika.read("last", cwd=project.root).tasks["past_timeout"].status == "success")
    hold.set()
    assert command.wait() == 0
    assert cluster.read_result().tasks["queued"].output == "queued"


def test_timeout_expires_once_worker_has_started_the_call(cluster, project, model):
    hold = threading.Event()
    model.set_answers(Answer("late", hold=hold))
    project.write_workflow("nika: slow\ntasks: {ask: {timeout: 1s, infer: {model: openai/m, prompt: hi}}}")
    completed = cluster.run()
    hold.set()
    assert completed.returncode == 1
    assert cluster.read_result().tasks["ask"].error["code"] == "NIKA-TIMEOUT-001"


def test_python_api_runs_and_resumes_on_cluster(cluster, project, model):
    frames = []
    paused = project.run(QUESTION_WORKFLOW, temporal=cluster.server.address, on_frame=frames.append)
    assert paused.state == "paused"
    assert [frame.kind for frame in frames] == [frame["kind"] for frame in project.read_frames()]

    result = project.resume(temporal=cluster.server.address, answers={"sure": True})
    assert result.outputs == {"sure": True}
    assert len(cluster.fetch_histories()) == 1
    assert len(model.requests) == 1


def test_python_functions_are_refused(cluster, project):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    with pytest.raises(nika.UsageError, match="`tools`"):
        project.run(QUESTION_WORKFLOW, temporal=cluster.server.address, tools={"math": [double]})


def test_answer_is_withheld_after_reviewed_file_changes(cluster, project):
    project.write("src/app.txt", "reviewed")
    project.write_workflow("""
        nika: reviewed
        permits: {exec: true, fs: {read: ["./src/**"], write: ["./out/**"]}}
        tasks:
          show: {exec: {command: [cat, src/app.txt]}}
          approve: {after: {show: success}, invoke: {tool: "nika:prompt", args: {message: "Ship it?"}}}
          ship:
            with: {approved: "${{ tasks.approve.output }}"}
            when: ${{ with.approved == true }}
            exec: {command: [cp, src/app.txt, out/app.txt]}
    """)
    (project.root / "out").mkdir()
    assert cluster.run().returncode == 4
    project.write("src/app.txt", "unreviewed")

    withheld = cluster.run("--resume", "last", "--answer", "approve=yes")
    assert withheld.returncode == 4
    assert "src/app.txt" in withheld.stderr
    assert project.read("out/app.txt") == ""

    assert cluster.run("--resume", "last", "--answer", "approve=yes", "--accept-changes").returncode == 0
    assert project.read("out/app.txt") == "unreviewed"


def test_question_is_presented_on_any_attached_terminal(cluster, project):
    def spawn_terminal(*arguments):
        arguments = ["-m", "nika", "run", *cluster.flags, *arguments]
        return pexpect.spawn(sys.executable, arguments, cwd=project.root, encoding="utf-8", timeout=90)

    project.write_workflow(QUESTION_WORKFLOW)
    with spawn_terminal(WORKFLOW_FILE) as first:
        first.expect("yes or no: ")
        first.kill(signal.SIGKILL)
    with spawn_terminal("--attach", "last", "--by", "second") as second:
        second.expect("yes or no: ")
        second.sendline("no")
        second.expect(pexpect.EOF)
        assert second.wait() == 0
    assert cluster.read_result().outputs == {"sure": False}
    assert project.read_frames("question_answered")[0]["by"] == "second"
    with spawn_terminal(WORKFLOW_FILE) as detaching:
        detaching.expect("yes or no: ")
        detaching.sendeof()
        detaching.expect(pexpect.EOF)
        assert detaching.wait() == 4


def test_control_directives_reach_detached_run(cluster, project, model):
    hold = threading.Event()
    model.set_answers(Answer("x", hold=hold))
    project.write_workflow(SEQUENTIAL_WORKFLOW)
    command = cluster.start()
    wait_until(lambda: model.requests and project.read_frames("effect_started"))
    command.terminate()
    assert "--attach" in command.communicate()[1]
    assert project.run_cli("control", "last", "skip", "second").returncode == 0
    assert project.run_cli("control", "last", "pause-before", "third").returncode == 0
    assert "already started" in project.run_cli("control", "last", "pause-before", "first").stderr
    hold.set()
    wait_until(lambda: [path.name for path in project.trace.parent.iterdir()] == [project.trace.name])
    assert get_task_statuses(cluster.read_result()) == {"first": "success", "second": "skipped", "third": "waiting"}
    assert project.resume().state == "success"
    assert [request.prompt for request in model.requests] == ["first", "third"]


@pytest.mark.parametrize("cancel_method", ["Ctrl-C", "temporal"])
def test_cancellation_ends_process_before_unwind_task(cluster, project, cancel_method):
    project.write("nika.yaml", "sandbox: off")
    project.write_workflow("""
        nika: long
        permits: {exec: true}
        tasks:
          long: {exec: {shell: "echo $$ > pid; exec sleep 600"}}
          tidy: {after: {long: unwind}, exec: {shell: "kill -0 $(cat pid) || echo gone"}}
    """)
    command = cluster.start()
    wait_until(lambda: project.read("pid"))
    if cancel_method == "Ctrl-C":
        command.send_signal(signal.SIGINT)
    else:
        cluster.server.run_cli("workflow", "cancel", "-w", f"nika-{project.trace.stem}")
    assert command.wait() == (130 if cancel_method == "Ctrl-C" else 1)
    result = cluster.read_result()
    assert result.state == "cancelled"
    assert result.tasks["tidy"].output.strip() == "gone"


def test_history_holds_no_secret_prompt_or_result(cluster, project, model):
    model.script = lambda request: "card 4111" if request.prompt == "leak" else request.headers["authorization"]
    project.write_workflow("""
        nika: secretive
        model: openai/m
        secrets: {token: {source: env, key: SHOP_TOKEN, egress: [{to: exec}, {to: outputs}]}}
        permits: {exec: true}
        tasks:
          use:
            exec:
              shell: 'printf %s "$T" | tee /dev/stderr | base64; echo "plainly $T"'
              env: {T: "${{ secrets.token }}"}
          fail: {on_error: {skip: true}, exec: {shell: 'echo "$T" >&2; exit 1', env: {T: "${{ secrets.token }}"}}}
          binary: {exec: {shell: 'printf %s "$T"', decode: bytes, env: {T: "${{ secrets.token }}"}}}
          count: {with: {text: "${{ tasks.use.output }}"}, exec: {command: [wc, -c], stdin: "${{ with.text }}"}}
          key: {infer: {prompt: "say the key"}}
          card: {fence: {deny_answer: ["card \\\\d+"]}, on_error: {skip: true}, infer: {prompt: leak}}
    """)
    assert "SHOP_TOKEN" not in os.environ
    completed = cluster.run()
    assert completed.returncode == 0, completed.stderr
    encoded = base64.b64encode(cluster.secret.encode()).decode()
    assert int(cluster.read_result().tasks["count"].output) >= len(f"{encoded}\nplainly {cluster.secret}")
    history = cluster.fetch_history_text()
    assert "nika.effect" in history
    for private_text in ("plainly", "say the key"):
        assert private_text not in history
        assert private_text.encode() in project.read_stored_bytes()
    for secret_text in (cluster.secret, encoded[:-4], "test-key-for-openai", "card 4111"):
        assert secret_text not in history + completed.stderr
        assert secret_text.encode() not in project.read_stored_bytes()


def test_fan_out_larger_than_one_history_completes(cluster, project, model):
    model.script = lambda request: Answer(status=400) if request.prompt == "bad" else request.prompt.upper()
    project.write("nika.yaml", "sandbox: off")
    project.write_workflow(f"""
        nika: wide
        model: openai/m
        permits: {{exec: true}}
        tasks:
          long:
            exec: {{shell: "echo once >> ledger; for n in $(seq 1500); do test -e go && break; sleep 0.1; done"}}
          go: {{after: {{each: success}}, exec: {{command: [touch, go]}}}}
          bad: {{on_error: {{skip: true}}, infer: {{prompt: bad}}}}
          nap: {{timeout: 6s, on_error: {{skip: true}}, invoke: {{tool: "nika:wait", args: {{duration: 1h}}}}}}
          each:
            for_each: {{items: {list(range(300))}, max_parallel: 4}}
            infer: {{prompt: "row ${{{{ item }}}}"}}
        outputs: {{rows: "${{{{ tasks.each.output }}}}"}}
    """)
    command = cluster.start()
    wait_until(lambda: model.requests)
    project.write_workflow("not: [a workflow")
    project.write("nika.yaml", "nor: [settings")
    assert json.loads(command.communicate()[0]) == {"rows": [f"ROW {n}" for n in range(300)]}
    assert cluster.read_result().tasks["nap"].error["code"] == "NIKA-TIMEOUT-001"
    assert len(model.requests) == 301
    assert len(project.read_frames("item_completed")) == 300
    assert project.read("ledger") == "once\n"  # in flight from the first history to the last
    assert sum(map(len, cluster.fetch_histories())) > cluster.max_history_events


def test_worker_reuses_mcp_session_and_closes_it_after_run(cluster, project):
    server = str(Path(__file__).parent.parent / "support/mcp_stdio.py")
    project.write(".mcp.json", json.dumps({"mcpServers": {"t": {"command": sys.executable, "args": [server]}}}))
    project.write_workflow("""
        nika: sessions
        permits: {tools: ["mcp:t/*"]}
        tasks:
          add: {for_each: {items: [1, 2, 3, 4, 5, 6], max_parallel: 1}, invoke: {tool: "mcp:t/add", args: {a: 1, b: 2}}}
    """)
    completed = cluster.run()
    assert completed.returncode == 0, completed.stderr
    server_pids = project.read("starts").split()
    assert len(server_pids) in (1, 2)
    wait_until(lambda: not any(map(is_running, server_pids)))
    assert nika.runs(cwd=project.root)[0].state == "success"


def test_loop_asks_in_each_iteration_and_repeats_no_call(cluster, project, model):
    project.write_workflow(
        """
        nika: looped
        model: openai/m
        tasks:
          rounds:
            loop: {max_iterations: 3, delay: 10ms, until: "${{ loop.output.approved }}"}
            invoke:
              tasks:
                draft: {infer: {prompt: "draft ${{ loop.index }}"}}
                review: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Good?"}}}
              outputs: {approved: "${{ tasks.review.output }}"}
        """
    )
    cluster.run()
    cluster.run("--resume", "last", "--answer", "rounds@0/review=false")
    cluster.run("--resume", "last", "--answer", "rounds@1/review=true")
    assert cluster.read_result().state == "success"
    assert [request.prompt for request in model.requests] == ["draft 0", "draft 1"]
