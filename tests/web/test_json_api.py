"""The JSON API of a real `nika serve`."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
from support.model_server import Answer, build_tool_call
from support.nika_server import NikaServer, get_error
from support.project import WORKFLOW_FILE, wait_until
from support.scenarios import PROCESS_WORKFLOW

import nika

GREET_WORKFLOW = """
    nika: greet
    model: openai/m
    inputs: {who: {type: string, required: true}}
    fence: {budget: {model_calls: 9}}
    tasks:
      first: {infer: {prompt: "Greet ${{ inputs.who }}"}}
      second: {after: {first: terminal}, infer: {prompt: second}}
      third: {after: {second: terminal}, fence: {mandatory: true}, infer: {prompt: third}}
    outputs: {greeting: "${{ tasks.first.output }}"}
"""
QUESTION_WORKFLOW = """
    nika: ask
    tasks: {sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?", risk: high}}}}
    outputs: {sure: "${{ tasks.sure.output }}"}
"""
START_BODY = {"file": WORKFLOW_FILE, "inputs": {"who": "Ada"}}


def get_statuses(run_json):
    return {task["name"]: task["status"] for task in run_json["tasks"]}


def test_token_host_and_origin_are_checked(project):
    server = NikaServer(project, "--origin", "https://nika.test")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", server.url)
    for path in ("runs", "inbox", "workflows", "nothing", "runs/x/control"):
        for authorization in ("", "Bearer", f"Bearer {server.token}x", f"Basic {server.token}", "Bearer é".encode()):
            for method in ("GET", "POST"):
                response = server.http.request(method, path, headers={"authorization": authorization})
                assert get_error(response) == (401, "NIKA-WEB-001")
    for name, value, status in [
        ("host", "other.test", 403),
        ("host", "127.0.0.1.other.test", 403),
        ("host", "other.test@localhost", 403),
        ("host", "[", 403),
        ("origin", "http://other.test", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "localhost:9000", 200),
        ("host", "nika.test", 200),
        ("origin", "https://nika.test", 200),
        ("origin", server.origin, 200),
    ]:
        for url in (f"{server.origin}/api/runs", server.origin):
            assert server.http.get(url, headers={name: value}).status_code == status, (name, value)
    page = httpx2.get(server.origin, trust_env=False)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert server.token not in page.text
    assert httpx2.get(f"{server.origin}/api/runs?token={server.token}", trust_env=False).json()["runs"] == []

    port_in_use = project.run_cli("serve", "--port", server.origin.rpartition(":")[2])
    assert port_in_use.returncode == 3
    assert "--port 0" in port_in_use.stderr


def test_invalid_request_returns_error_code_and_starts_no_run(project, server, tmp_path):
    project.write_workflow(GREET_WORKFLOW)
    project.write("bad.nika.yaml", "nika: bad\ntasks: {a: {after: {b: success}, infer: {prompt: x, model: mock/echo}}}")
    project.write(".env", "KEY=hunter2")
    (tmp_path / "outside.nika.yaml").write_text(GREET_WORKFLOW)
    for body, expected in [
        ({}, (400, "NIKA-WEB-003")),
        ({**START_BODY, "cwd": ".."}, (400, "NIKA-WEB-003")),
        ({**START_BODY, "max_cost_usd": -1}, (400, "NIKA-USAGE-001")),
        ({"file": WORKFLOW_FILE, "inputs": {"who": 3}}, (400, "NIKA-USAGE-003")),
        ({"file": "../outside.nika.yaml"}, (403, "NIKA-WORKSPACE-001")),
        ({"file": ".env"}, (403, "NIKA-WORKSPACE-001")),
        ({"file": "-"}, (403, "NIKA-WORKSPACE-001")),
        ({"file": "none.nika.yaml"}, (404, "NIKA-USAGE-002")),
        ({"file": "bad.nika.yaml"}, (422, "NIKA-DAG-002")),
    ]:
        assert get_error(server.post("runs", **body)) == expected, body
    for content in (b"{", b"\xff", b'{"file": "\\ud800"}', b'{"inputs": {"a":' + b"[" * 100_000):
        assert get_error(server.http.post("runs", content=content)) == (400, "NIKA-WEB-003")
    assert get_error(server.http.post("runs", content=b" " * (9 << 20))) == (413, "NIKA-WEB-003")
    for path, expected in [
        ("workflows/.env", (403, "NIKA-WORKSPACE-001")),
        ("workflows/..%2Foutside.nika.yaml", (403, "NIKA-WORKSPACE-001")),
        ("runs/last", (404, "NIKA-WORKSPACE-002")),
        ("runs/a%00", (404, "NIKA-WORKSPACE-002")),
        ("runs?limit=501", (400, "NIKA-WEB-003")),
        ("runs?colour=red", (400, "NIKA-WEB-003")),
        ("nothing", (404, "NIKA-WEB-003")),
    ]:
        assert get_error(server.http.get(path)) == expected, path
    assert server.get("runs")["total"] == 0

    rows = server.get("workflows")["workflows"]
    assert [(row["file"], row["valid"]) for row in rows] == [("bad.nika.yaml", False), (WORKFLOW_FILE, True)]
    workflow = server.get(f"workflows/{WORKFLOW_FILE}")
    assert workflow["audit"] == nika.check(WORKFLOW_FILE, cwd=project.root).to_json()
    assert len(workflow["graph"]["edges"]) == 2
    assert workflow["inputs"]["required"] == ["who"]


def test_idempotency_key_starts_one_run_under_concurrency_and_after_crash(project, server):
    project.write_workflow(GREET_WORKFLOW)
    assert server.post("runs", key="k", file=WORKFLOW_FILE).status_code == 400  # an error does not consume the key
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: server.post("runs", key="k", **START_BODY), range(8)))
    assert sorted(response.status_code for response in responses) == [200] * 7 + [201]
    (run_id,) = {response.json()["id"] for response in responses}
    assert server.wait_for_run(run_id)["state"] == "success"
    server.process.kill()
    restarted = NikaServer(project)
    assert restarted.token != server.token
    assert restarted.post("runs", key="k", inputs={"who": "Ada"}, file=WORKFLOW_FILE, skip=[]).json() == {"id": run_id}
    assert get_error(restarted.post("runs", key="k", file=WORKFLOW_FILE, inputs={"who": "Bo"})) == (409, "NIKA-WEB-004")
    assert [row["id"] for row in restarted.get("runs")["runs"]] == [run_id]
    assert restarted.get(f"runs/{run_id}/output") == {"greeting": "ok"}


def test_cli_run_can_be_read_controlled_and_resumed(project, server, model):
    project.write_workflow(GREET_WORKFLOW)
    release_model = threading.Event()
    model.set_answers(Answer("Hello", hold=release_model), "ok")
    process = project.start("run", WORKFLOW_FILE, "--var", "who=Ada")
    wait_until(lambda: model.requests)
    (row,) = server.get("runs", state="running")["runs"]
    path = f"runs/{row['id']}"
    running = server.get(path)
    assert get_statuses(running) == {"first": "running", "second": "pending", "third": "pending"}
    assert server.get(path, since=running["frames"])["tasks"] == []
    assert server.get(f"{path}/task", task="first")["input"]["text"] == "Greet Ada"
    assert server.get(f"{path}/plan")["budget"]["model_calls"] == 9
    assert get_error(server.post(f"{path}/resume")) == (409, "NIKA-TRACE-004")
    assert server.post(f"{path}/control", directive="skip", task="second").status_code == 200
    assert list(get_statuses(server.get(path, since=running["frames"]))) == ["second"]
    assert get_error(server.post(f"{path}/control", directive="skip", task="third")) == (400, "NIKA-FENCE-004")
    assert server.post(f"{path}/control", directive="pause").status_code == 200
    assert server.get(path)["asked_to"] == "pause"
    release_model.set()
    assert process.wait() == 4
    assert server.get("inbox")["total"] == 1

    resumed = server.wait_for_run(server.start_run(f"{path}/resume"))
    assert get_statuses(resumed) == {"first": "success", "second": "skipped", "third": "success"}
    assert resumed["spend"]["model_calls"] == len(model.requests) == 2
    assert server.get("inbox")["total"] == 0
    assert [row["id"] for row in server.get("runs", file=f"./{WORKFLOW_FILE}", state="success")["runs"]] == [
        resumed["id"]
    ]
    project.write_workflow(GREET_WORKFLOW.replace("9", "5"))
    assert server.get(f"{path}/plan")["source"] == "changed"
    (project.root / WORKFLOW_FILE).unlink()
    assert server.get(f"{path}/plan") == {"source": "gone", "graph": None, "budget": None}


def test_answer_is_validated_and_applies_only_to_displayed_question(project, server):
    project.write_workflow(QUESTION_WORKFLOW)
    first = server.wait_for_run(server.start_run(file=WORKFLOW_FILE))["id"]
    assert server.get("inbox")["runs"][0]["questions"][0]["message"] == "Sure?"
    assert get_error(server.post(f"runs/{first}/resume", answers={"sure": "maybe"})) == (400, "NIKA-USAGE-004")
    project.write_workflow(QUESTION_WORKFLOW.replace("Sure?", "Delete it all?"))
    second = server.wait_for_run(server.resume_run(first, answers={"sure": True}))
    assert (second["state"], second["questions"][0]["message"]) == ("paused", "Delete it all?")
    assert get_error(server.post(f"runs/{first}/resume", answers={"sure": True})) == (409, "NIKA-TRACE-005")
    third = server.wait_for_run(server.resume_run(second["id"], answers={"sure": False}, by="release manager"))
    assert server.get(f"runs/{third['id']}/output") == {"sure": False}
    (answer,) = server.get(f"runs/{third['id']}/events", task="sure", kinds="question_answered")["events"]
    assert answer["by"] == "release manager"


def test_runs_cancelled_by_shutdown_can_be_resumed(project, server, model):
    project.write_workflow(GREET_WORKFLOW)
    model.set_answers("Hello", Answer(hold=threading.Event()), "ok")
    run_id = server.start_run(**START_BODY)
    wait_until(lambda: len(model.requests) == 2)
    server.stop()
    restarted = NikaServer(project)
    assert (restarted.wait_for_run(run_id)["state"], restarted.wait_for_run(run_id)["reason"]) == (
        "cancelled",
        "the server shut down",
    )
    resumed = restarted.wait_for_run(restarted.resume_run(run_id))
    assert resumed["state"] == "success"
    assert [task["reused"] for task in resumed["tasks"]] == [True, False, False]


def test_task_reports_attempts_turns_logs_and_children_with_secrets_masked(project, server, model, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-very-secret-1234")
    project.write(
        "child.nika.yaml", 'nika: child\ntasks: {say: {invoke: {tool: "nika:log", args: {message: from the child}}}}'
    )
    model.set_answers(
        Answer("busy", status=500), build_tool_call("nika:log", message="sk-very-secret-1234"), "sk-very-secret-1234"
    )
    run_id = project.run("""
        nika: busy
        model: openai/m
        secrets: {key: {source: env, key: SHOP_KEY}}
        tasks:
          work: {retry: {max_attempts: 2, backoff_ms: 1}, agent: {prompt: Work, tools: ["nika:log"]}}
          each: {for_each: {items: [a, b]}, invoke: {workflow: ./child.nika.yaml}}
        outputs: {greeting: "${{ tasks.work.output }}"}
    """).id
    task = server.get(f"runs/{run_id}/task", task="work")
    assert (task["attempts"], task["turns"], task["output"]["text"]) == (2, 2, "••••••")
    events = server.get(f"runs/{run_id}/events", task="work", kinds="task_retrying,task_logged")["events"]
    assert events[0]["error"]["code"] == "NIKA-INFER-001"
    assert events[1]["message"]["text"] == "••••••"
    for resource in ("", "/output", "/events?task=work"):
        text = server.http.get(f"runs/{run_id}{resource}").text
        assert "••••••" in text
        assert "very-secret" not in text
        assert "SHOP_KEY" not in text
    assert list(get_statuses(server.get(f"runs/{run_id}"))) == ["work", "each"]
    assert [child["name"] for child in server.get(f"runs/{run_id}/task", task="each", item=1)["children"]] == [
        "each[1]/say"
    ]
    (log,) = server.get(f"runs/{run_id}/events", task="each[1]/say", kinds="task_logged")["events"]
    assert log["message"]["text"] == "from the child"
    assert get_error(server.http.get(f"runs/{run_id}/task?task=each&item=2")) == (404, "NIKA-WORKSPACE-002")

    project.trace.write_text(project.trace.read_text().replace("from the child", "from the chilD"))
    assert get_error(server.http.get(f"runs/{run_id}")) == (422, "NIKA-TRACE-002")


def test_items_events_and_runs_are_paginated(project, server):
    run_id = project.run(
        """
        nika: many
        inputs: {numbers: {type: {array: integer}}}
        tasks: {each: {for_each: {items: "${{ inputs.numbers }}"}, infer: {model: mock/echo, prompt: "n${{ item }}"}}}
        """,
        inputs={"numbers": list(range(2000))},
    ).id
    page = server.get(f"runs/{run_id}/items", task="each", offset=1998)
    assert [row["output"]["text"].split()[-1] for row in page["items"]] == ["n1998", "n1999"]
    assert page["counts"] == {"success": 2000}
    assert server.get(f"runs/{run_id}/task", task="each", item=1234)["input"]["text"] == "n1234"
    pages = [server.get(f"runs/{run_id}/events", task="each", offset=offset, limit=70)["events"] for offset in (0, 70)]
    assert [event["frame"] for page in pages for event in page] == list(range(3, 143))
    assert not server.get(f"runs/{run_id}/task", task="each")["output"]["whole"]
    assert len(server.get(f"runs/{run_id}/output", task="each")) == 2000

    project.run(QUESTION_WORKFLOW)
    paused_trace = project.trace
    for index in range(300):
        shutil.copy(paused_trace, paused_trace.with_name(f"20200101T000000.{index:06d}Z-abcdef.ndjson"))
    paused_trace.with_name("0-torn.ndjson").write_text("{")
    last_page = server.get("runs", offset=301)
    assert last_page["total"] == 303
    assert [row["state"] for row in last_page["runs"]] == ["paused", "unreadable"]
    inbox = server.get("inbox", limit=1)
    assert inbox["total"] == 301
    assert inbox["runs"][0]["started_at"] == "2020-01-01T00:00:00.000+00:00"


def test_fifo_in_place_of_workflow_does_not_block_server(project, server):
    project.write_workflow(QUESTION_WORKFLOW)
    path = f"runs/{server.wait_for_run(server.start_run(file=WORKFLOW_FILE))['id']}"
    (project.root / WORKFLOW_FILE).unlink()
    os.mkfifo(project.root / WORKFLOW_FILE)
    for response in (
        server.http.get(f"workflows/{WORKFLOW_FILE}"),
        server.post("runs", file=WORKFLOW_FILE),
        server.post(f"{path}/resume"),
    ):
        assert get_error(response) == (404, "NIKA-USAGE-002")
    assert server.get(f"{path}/plan")["source"] == "gone"


def test_server_config_overrides_config_of_resumed_run(project, tmp_path):
    project.run(QUESTION_WORKFLOW)
    project.write("nika.yaml", "nika: [not to be read")
    (tmp_path / "trusted").mkdir()
    server = NikaServer(project, "--config", str(tmp_path / "trusted"))
    path = f"runs/{project.trace.stem}"
    assert server.get(f"{path}/plan")["source"] == "same"
    assert server.wait_for_run(server.start_run(f"{path}/resume", answers={"sure": True}))["state"] == "success"
    assert nika.runs(cwd=project.root)[0].config == str(tmp_path / "trusted")


def test_config_named_only_by_trace_is_not_trusted(project, untrusted_server, monkeypatch, tmp_path):
    project.write("vendor/nika.yaml", "sandbox: off\n")
    workflow = PROCESS_WORKFLOW + '      sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}\n'
    with monkeypatch.context() as other_user:
        other_user.setenv("XDG_STATE_HOME", str(tmp_path / "other-user"))
        foreign_run = project.run(workflow, config="vendor")
    response = untrusted_server.post(f"runs/{foreign_run.id}/resume", answers={"sure": True})
    assert get_error(response) == (400, "NIKA-USAGE-009")

    own_run = project.run(config="vendor")  # naming the directory records this user's trust
    resumed = untrusted_server.wait_for_run(untrusted_server.resume_run(own_run.id, answers={"sure": True}))
    assert (resumed["state"], resumed["sandbox_off"]) == ("success", True)


def test_mock_model_replaces_model_of_every_task(project, server, model):
    project.write_workflow(GREET_WORKFLOW.replace("{prompt: second}", "{prompt: second, model: openai/other}"))
    assert server.wait_for_run(server.start_run(**START_BODY, model="mock/echo"))["state"] == "success"
    assert model.requests == []


def test_iterations_and_their_inline_tasks_are_listed(project, server):
    run_id = project.run(
        """
        nika: looped
        tasks:
          rounds:
            loop: {max_iterations: 3}
            invoke:
              tasks: {count: {invoke: {tool: "nika:value", args: {value: "${{ loop.index }}"}}}}
              outputs: {count: "${{ tasks.count.output }}"}
        """
    ).id
    page = server.get(f"runs/{run_id}/iterations", task="rounds", offset=2)
    assert [(row["iteration"], json.loads(row["output"]["text"])) for row in page["iterations"]] == [(2, {"count": 2})]
    task = server.get(f"runs/{run_id}/task", task="rounds")
    assert task["iterations_done"] == 3
    assert [child["iteration"] for child in task["children"]] == [0, 1, 2]
    assert server.get(f"runs/{run_id}/task", task="rounds@1/count")["parent"]["address"] == "rounds"
