"""Lost workers, a lost command, a restarted server, and clusters that cannot serve."""

import asyncio
import json
import os
import signal
import socket
import threading
from collections import Counter

import pytest
from support.model_server import Answer, build_tool_call
from support.processes import is_running
from support.project import WORKFLOW_FILE, get_task_statuses, wait_until
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client

import nika

SINGLE_CALL_WORKFLOW = "nika: one\ntasks: {ask: {infer: {model: openai/m, prompt: hi}}}"
CONCURRENT_WORKFLOW = f"""
    nika: busy
    model: openai/m
    tasks:
      first: {{for_each: {{items: {list(range(60))}, max_parallel: 2}}, infer: {{prompt: "first ${{{{ item }}}}"}}}}
      each:
        after: {{first: success}}
        for_each: {{items: {list(range(14))}, max_parallel: 7}}
        timeout: 5m
        infer: {{prompt: "row ${{{{ item }}}}", max_tokens: 50}}
        extract: {{loud: ascii_upcase}}
      loop: {{after: {{first: success}}, timeout: 5m, agent: {{prompt: count, tools: ["nika:uuid"]}}}}
    outputs: {{rows: "${{{{ tasks.each.loud }}}}", loop: "${{{{ tasks.loop.output }}}}"}}
"""
EXPECTED_OUTPUTS = {"rows": [f"ROW {n}" for n in range(14)], "loop": "five"}


def get_call_name(request):
    return f"turn {len(request.tool_results)}" if request.prompt == "count" else request.prompt


@pytest.fixture
def blocked_run(cluster, project, model):
    """A command whose run has eight calls in flight, four on each worker, and has continued as new on the way."""
    hold = threading.Event()
    blocked_calls = {"turn 3", *(f"row {n}" for n in range(3, 10))}

    def answer_request(request):
        answer = Answer(request.prompt)
        if request.prompt == "count":
            answer = build_tool_call("nika:uuid") if len(request.tool_results) < 5 else Answer("five")
        answer.hold = hold if get_call_name(request) in blocked_calls else None
        return answer

    model.script = answer_request
    project.write_workflow(CONCURRENT_WORKFLOW)
    command = cluster.start()
    wait_until(lambda: blocked_calls <= set(map(get_call_name, model.requests)), 120)
    yield command, hold, blocked_calls
    hold.set()


def find_repeated_calls(model):
    return {name for name, count in Counter(map(get_call_name, model.requests)).items() if count > 1}


@pytest.mark.parametrize("killed_count", [1, 2])
def test_killing_workers_repeats_no_finished_item_or_turn(cluster, model, blocked_run, killed_count):
    command, hold, blocked_calls = blocked_run
    for worker in cluster.workers[:killed_count]:
        worker.kill()
        worker.wait()
    hold.set()
    if killed_count == 2:
        cluster.replenish_workers()
    assert json.loads(command.communicate()[0]) == EXPECTED_OUTPUTS
    assert find_repeated_calls(model) <= blocked_calls
    assert len(find_repeated_calls(model)) >= (1, 8)[killed_count - 1]
    spend = cluster.read_result().total
    assert spend.model_calls == len(model.requests)
    assert spend.tokens > model.billed_tokens


def test_run_survives_killed_command_and_server_restart(cluster, project, model, blocked_run):
    command, hold, _ = blocked_run
    command.kill()
    command.wait()
    assert "running" in project.run_cli("trace", "ls").stdout
    resumed = project.run_cli("run", WORKFLOW_FILE, "--resume", "last")
    assert resumed.returncode == 2
    assert "--attach" in resumed.stderr
    wrong_namespace = project.run_cli("run", *cluster.flags, "--namespace", "other", "--attach", "last")
    assert wrong_namespace.returncode == 3
    assert "another cluster" in wrong_namespace.stderr
    attached = project.start("run", *cluster.flags, "--attach", "last", "--json")
    attached.stdout.readline()
    cluster.server.kill_server()
    hold.set()
    cluster.server.start_server()
    attached.stdout.read()
    assert attached.wait() == 0
    assert cluster.read_result().outputs == EXPECTED_OUTPUTS
    assert not find_repeated_calls(model)
    assert len(nika.runs(cwd=project.root)) == 1
    assert json.loads(cluster.attach().stdout) == EXPECTED_OUTPUTS


def test_lost_worker_during_unsafe_effect_pauses_run(cluster, project):
    project.write("nika.yaml", "sandbox: off")
    project.write_workflow("""
        nika: pay
        permits: {exec: true}
        tasks:
          pay: {exec: {shell: "echo paid >> ledger; test -e pids || { echo $$ > pids; exec sleep 100; }"}}
          thank: {after: {pay: success}, exec: {command: [echo, thanks]}}
    """)
    command = cluster.start()
    wait_until(lambda: project.read("pids"))
    for worker in cluster.workers:
        worker.kill()
        worker.wait()
    if is_running(sleep_pid := int(project.read("pids"))):
        os.kill(sleep_pid, signal.SIGKILL)
    cluster.replenish_workers()
    assert "NIKA-FENCE-006" in command.communicate()[1]
    assert command.returncode == 4
    assert cluster.run("--resume", "last").returncode == 4
    assert project.read("ledger") == "paid\n"
    assert cluster.run("--resume", "last", "--retry-interrupted").returncode == 0
    assert get_task_statuses(cluster.read_result()) == {"pay": "success", "thank": "success"}
    assert project.read("ledger") == "paid\n" * 2


def test_unsafe_effect_that_lost_worker_never_started_is_executed(cluster, project):
    async def poll_activity_without_running_it():
        client = await Client.connect(cluster.server.address)
        request = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "nika"})
        return await client.workflow_service.poll_activity_task_queue(request)

    project.write("nika.yaml", "sandbox: off")
    project.write_workflow(f"""
        nika: nine
        permits: {{exec: true}}
        tasks:
          pay:
            for_each: {{items: {list(range(9))}, max_parallel: 9}}
            exec: {{shell: "echo paid >> ledger; for n in $(seq 1500); do test -e go && break; sleep 0.1; done"}}
    """)
    command = cluster.start()
    wait_until(lambda: project.read("ledger") == "paid\n" * 8)  # both workers are full
    assert asyncio.run(poll_activity_without_running_it()).activity_type.name == "nika.effect"
    project.write("go", "")
    assert command.wait() == 0
    assert project.read("ledger") == "paid\n" * 9


def test_effects_in_flight_survive_long_server_outage(cluster, project, model):
    hold = threading.Event()
    model.set_answers(Answer("x", hold=hold))
    project.write("nika.yaml", "sandbox: off")
    project.write_workflow("""
        nika: outage
        permits: {exec: true}
        tasks:
          pay: {exec: {shell: "echo paid >> ledger; for n in $(seq 1500); do test -e go && break; sleep 0.1; done"}}
          ask: {timeout: 5m, infer: {model: openai/m, prompt: hi}}
          other: {after: {ask: success}, infer: {model: openai/m, prompt: other}}
    """)
    command = cluster.start()
    wait_until(lambda: project.read("ledger") and model.requests)
    cluster.server.kill_server()
    control = project.run_cli("control", "last", "skip", "other")  # it waits for longer than a heartbeat may take
    assert control.returncode == 3
    assert "NIKA-TEMPORAL-002" in control.stderr
    assert any("Waiting, because of NIKA-TEMPORAL-001" in line for line in command.stderr)
    with cluster.server.start_unreachable_server():
        wait_until(lambda: cluster.get_effect_attempts() == [2, 2])
    wait_until(lambda: project.read_frames("run_controlled"))
    hold.set()
    project.write("go", "")
    assert command.wait() == 0
    assert get_task_statuses(cluster.read_result()) == {"pay": "success", "ask": "success", "other": "skipped"}
    assert project.read("ledger") == "paid\n"
    assert len(model.requests) == cluster.read_result().total.model_calls == 1


def test_terminated_worker_finishes_its_calls(cluster, model, blocked_run):
    command, hold, _ = blocked_run
    worker = cluster.workers[0]
    worker.terminate()
    wait_until(lambda: "Stopping" in worker.log_path.read_text())
    hold.set()
    assert json.loads(command.communicate()[0]) == EXPECTED_OUTPUTS
    assert worker.wait() == 0
    assert not find_repeated_calls(model)


@pytest.mark.parametrize("failure_mode", ["terminated", "unmarked", "edited"])
def test_abandoned_run_is_reported_and_resumable(cluster, project, model, failure_mode):
    hold = threading.Event()
    model.set_answers(Answer("x", hold=hold))
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    command = cluster.start()
    wait_until(lambda: model.requests and project.read_frames("effect_started"))
    if failure_mode == "terminated":
        cluster.server.run_cli("workflow", "terminate", "-w", f"nika-{project.trace.stem}")
    elif failure_mode == "unmarked":
        os.unlink(f"{project.trace}.remote")
    else:
        project.trace.write_text(project.trace.read_text().replace('"hi"', '"ho"'))
    hold.set()
    assert "NIKA-TEMPORAL-004" in command.communicate()[1]
    assert command.returncode == 1
    assert nika.runs(cwd=project.root)[0].state == "interrupted"
    assert project.resume().state == "success"


def test_unavailable_cluster_is_reported_before_any_effect(cluster, project, model):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    unserved_command = project.start("run", WORKFLOW_FILE, *cluster.server.format_flags("nobody"))
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        completed = project.run_cli("run", WORKFLOW_FILE, "--temporal", f"127.0.0.1:{silent_server.getsockname()[1]}")
    assert completed.returncode == 3
    assert "it does not answer" in completed.stderr
    project.write("needs.nika.yaml", f"{SINGLE_CALL_WORKFLOW}\nsecrets: {{other: {{source: env, key: OTHER_TOKEN}}}}")
    completed = project.run_cli(
        "run", "needs.nika.yaml", *cluster.flags, env={**os.environ, "OTHER_TOKEN": "only-here"}
    )
    assert completed.returncode == 3
    assert "on the worker" in completed.stderr
    assert "OTHER_TOKEN" in completed.stderr
    assert "NIKA-TEMPORAL-002" in unserved_command.communicate()[1]
    assert unserved_command.returncode == 3
    assert not model.requests
    assert not list(project.root.glob(".nika/traces/*"))


def test_worker_without_project_directory_is_reported(server, project):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    (worker,) = server.start_workers(1, queue="blind")
    worker.send_signal(signal.SIGSTOP)
    command = project.start("run", WORKFLOW_FILE, *server.format_flags("blind"))
    wait_until(lambda: [path for path in project.root.glob(".nika/traces/*/temporal/*") if path.name[0] != "."])
    project.root.rename(project.root.with_name("moved"))
    worker.send_signal(signal.SIGCONT)
    stderr_text = command.communicate()[1]
    worker.kill()
    worker.wait()
    assert command.returncode == 3
    assert "NIKA-TEMPORAL-003" in stderr_text
    assert str(project.root) in stderr_text


def test_next_run_removes_files_of_command_killed_while_waiting_for_worker(cluster, project):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    command = project.start("run", WORKFLOW_FILE, *cluster.server.format_flags("unserved"))
    wait_until(lambda: list(project.root.glob(".nika/traces/*/temporal/key")))
    command.kill()
    command.wait()
    [unpublished] = project.root.glob(".nika/traces/*.part")
    os.utime(unpublished, (0, 0))  # a recent empty file may belong to a run that is about to lock it

    result = project.run(temporal=cluster.server.address)

    assert os.listdir(project.root / ".nika/traces") == [os.path.basename(result.trace)]
