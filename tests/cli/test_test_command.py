"""`nika test`."""

import socket
import textwrap
from pathlib import Path

import pytest
from support.project import WORKFLOW_FILE

from nika.cli.main import main
from nika.language.yaml_data import load_yaml_data
from nika.starters import copy_starter, load_starter
from nika.testing.case import read_case

CASE = "flow.test.yaml"
GREETING = """
    nika: greeting
    model: openai/m
    inputs: {name: {type: string, required: true}}
    tasks:
      greet: {infer: {prompt: "Hello ${{ inputs.name }}"}}
    outputs: {said: "${{ tasks.greet.output }}"}
"""


@pytest.fixture
def run_test_command(project, monkeypatch, capsys):
    """Run `nika test` in this process, and return the exit status and its output."""
    monkeypatch.chdir(project.root)

    def run(*flags):
        status = main(["test", WORKFLOW_FILE, *flags])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def run_case(project, run_test_command, model):
    """Store and return a result, after checking that it is reproducible and had no side effects."""

    def snapshot_project():
        paths = (path for path in project.root.rglob("*") if path.name != CASE)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def run(workflow, case=""):
        project.write_workflow(workflow)
        project.write(CASE, case)
        before = snapshot_project()
        for flags in (["--update"], []):
            status, printed = run_test_command(*flags)
            assert status == 0, printed
        assert (snapshot_project(), model.requests) == (before, [])
        return load_yaml_data(project.read(CASE))["expected"]

    return run


def test_change_is_shown_under_its_task_until_it_is_accepted(project, run_test_command, run_case):
    assert run_case(GREETING, "inputs: {name: Ada}")["outputs"] == {"said": "mock(echo) · Hello Ada"}
    project.write_workflow(GREETING.replace("Hello", "Goodbye"))
    stored = project.read(CASE)
    status, printed = run_test_command()
    assert (status, project.read(CASE)) == (1, stored)
    assert (
        "  task greet:\n    status: success\n  - output: mock(echo) · Hello Ada\n  + output: mock(echo) · Goodbye"
        in printed
    )
    assert (run_test_command("--update")[0], run_test_command()[0]) == (0, 0)


@pytest.mark.parametrize(("byte_order_mark", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_update_keeps_all_that_the_user_wrote(project, run_test_command, byte_order_mark, end):
    project.write_workflow(GREETING)
    above, below = "# Why\ninputs:   {name: 'Ada'}  # her\n\n", '\n# The reply\nmodels:\n  greet: {say: "a\\n\\n"}\n'
    above, below = byte_order_mark + above.replace("\n", end), below.replace("\n", end)
    old = "expected:\n  state: failure\n\n# stale\n  tasks: {}\n".replace("\n", end)
    (project.root / CASE).write_bytes((above + old + below).encode())
    assert (run_test_command("--update")[0], run_test_command()[0]) == (0, 0)
    text = (project.root / CASE).read_bytes().decode()
    assert text.startswith(above + "expected:")
    assert text.endswith(f"  state: success{end}{below}")


def test_case_that_cannot_be_updated_is_unchanged(project, run_test_command):
    project.write_workflow(GREETING)
    project.write(CASE, '{"inputs": {"name": "Ada"}}')
    assert (run_test_command("--update")[0], project.read(CASE)) == (3, '{"inputs": {"name": "Ada"}}')


def test_comparison_distinguishes_true_from_one(project, run_test_command, run_case):
    run_case("nika: one\ntasks:\n  a: {invoke: {tool: 'nika:jq', args: {expression: '1'}}}")
    project.write(CASE, project.read(CASE).replace("output: 1", "output: true"))
    assert run_test_command()[0] == 1


def test_every_case_beside_the_workflow_runs(project, run_test_command):
    project.write_workflow(load_starter("human-gated").workflow_text)
    project.write("flow.test-yes.yaml", "answers: {approve: true}")
    project.write("flow.test-no.yaml", "answers: {approve: no}")
    project.write(CASE, "")
    assert "`approve` has no answer" in run_test_command("--update")[1]
    results = [load_yaml_data(project.read(f"flow.test{name}.yaml"))["expected"] for name in ("-yes", "-no", "")]
    assert [result["tasks"]["publish"]["status"] for result in results] == ["success", "skipped", "pending"]


def test_writes_are_seen_by_later_reads_and_never_reach_the_project(project, run_case):
    project.write("d/old.txt", "red fish")
    result = run_case(
        """
        nika: files
        permits: {tools: ["nika:*"], fs: {read: ["./**"], write: ["./d/**"]}}
        tasks:
          new: {invoke: {tool: "nika:write", args: {path: d/deep/new.txt, content: blue whale}}}
          edit: {invoke: {tool: "nika:edit", args: {path: d/old.txt, find: red, replace: blue}}}
          keep:
            after: {edit: success}
            invoke: {tool: "nika:write", args: {path: d/old.txt, content: lost, overwrite: false}}
            on_error: {skip: true}
          read: {after: {keep: terminal}, invoke: {tool: "nika:read", args: {path: d/old.txt}}}
          glob: {after: {new: success}, invoke: {tool: "nika:glob", args: {pattern: "**/*"}}}
          grep: {after: {new: success, read: success}, invoke: {tool: "nika:grep", args: {path: d, pattern: blue}}}
          deep: {after: {new: success}, invoke: {tool: "nika:grep", args: {path: d/deep, pattern: whale}}}
        """,
        "files: {d/given.txt: blue moon}",
    )
    outputs = {name: task.get("output") for name, task in result["tasks"].items()}
    assert outputs["read"] == "blue fish"
    assert outputs["glob"] == ["d/deep/new.txt", "d/given.txt", "d/old.txt", WORKFLOW_FILE]
    assert [hit["match"] for hit in outputs["grep"] + outputs["deep"]] == [
        "blue whale",
        "blue moon",
        "blue fish",
        "blue whale",
    ]
    assert [effect["task"] for effect in result["effects"]] == ["new", "edit"]


def test_no_process_request_or_server_is_started_and_no_secret_is_needed(project, run_case):
    project.write(".mcp.json", '{"mcpServers": {"shop": {"command": "touch", "args": ["started"]}}}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        result = run_case(
            """
            nika: outside
            secrets: {token: {source: env, key: NOT_SET_ANYWHERE, egress: [{to: exec}]}}
            permits: {tools: ["nika:fetch", "nika:notify", "mcp:shop/*"], exec: [touch], net: {http: [127.0.0.1]}}
            tasks:
              touch: {exec: {command: [touch, ran], env: {TOKEN: "${{ secrets.token }}"}}}
              page: {invoke: {tool: "nika:fetch", args: {url: "URL", mode: links}}}
              tell: {invoke: {tool: "nika:notify", args: {target: "URL", message: hi}}}
              order: {invoke: {tool: "mcp:shop/order", args: {n: 2}}}
            """.replace("URL", url),
            "tools: {order: {result: {id: 7}}}",
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [task.get("output") for task in result["tasks"].values()] == ["", [], None, {"id": 7}]
    assert result["effects"] == [
        {"task": "touch", "run": ["touch", "ran"], "env": {"TOKEN": "••••••"}},
        {"task": "page", "call": "nika:fetch", "args": {"url": url, "mode": "links"}},
        {"task": "tell", "call": "nika:notify", "args": {"target": url, "message": "hi"}},
        {"task": "order", "call": "mcp:shop/order", "args": {"n": 2}},
    ]


@pytest.mark.parametrize(
    "request_", ["{call: 'nika:write', args: {path: out/../a, content: x}}", "{call: 'nika:read', args: {path: a}}"]
)
def test_permits_are_enforced_as_in_a_run(run_case, request_):
    result = run_case(
        """
        nika: fenced
        model: openai/m
        permits: {tools: ["nika:read", "nika:write"], fs: {read: ["./out/**"], write: ["./out/**"]}}
        tasks:
          work: {agent: {prompt: go, tools: ["nika:read", "nika:write"]}}
        """,
        f"models: {{work: {request_}}}\nfiles: {{a: text}}",
    )
    assert (result["state"], result["error"], len(result["effects"])) == ("failure", "NIKA-SEC-004", 1)


def test_unpermitted_host_is_refused_despite_its_stub(run_case):
    result = run_case(
        """
        nika: fenced
        model: openai/m
        permits: {tools: ["nika:fetch"], net: {http: [a.invalid]}}
        tasks:
          work: {agent: {prompt: go, tools: ["nika:fetch"]}}
        """,
        "models: {work: {call: 'nika:fetch', args: {url: 'https://b.invalid/'}}}\ntools: {work: {result: page}}",
    )
    assert result["error"] == "NIKA-SEC-004"


def test_stubs_are_consumed_in_order_by_task_and_item(run_case):
    result = run_case(
        """
        nika: scripted
        model: openai/m
        permits: {exec: [make], tools: ["mcp:shop/*"]}
        tasks:
          flaky: {retry: {max_attempts: 2, backoff_ms: 60000}, infer: {prompt: go}}
          each: {for_each: {items: [a, b, c, d]}, infer: {prompt: "${{ item }}"}}
          data: {exec: {command: [make], decode: json}}
          broken: {exec: {command: [make]}}
          helper: {agent: {prompt: go, tools: ["mcp:shop/*"], schema: {type: object, required: [id]}}}
        """,
        """
        models:
          flaky: [{error: busy, transient: true}, {say: fine}]
          each: [{say: first}, {say: rest}]
          each[2]: {say: third}
          helper: [{call: "mcp:shop/order"}, {say: {id: 7}}]
        processes:
          data: {stdout: {built: 3}}
          broken: {exit_code: 2, stderr: no rule}
        """,
    )
    assert {name: task.get("output", task.get("error")) for name, task in result["tasks"].items()} == {
        "flaky": "fine",
        "each": ["first", "rest", "third", "rest"],
        "data": {"built": 3},
        "broken": "NIKA-EXEC-001",
        "helper": {"id": 7},
    }
    assert {"task": "helper", "call": "mcp:shop/order"} in result["effects"]


def test_clock_and_random_seed_are_fixed(run_case):
    result = run_case(
        """
        nika: timed
        tasks:
          id: {invoke: {tool: "nika:uuid"}}
          wait: {invoke: {tool: "nika:wait", args: {duration: 8h}}}
          time: {after: {wait: success}, invoke: {tool: "nika:date", args: {op: now}}}
        """,
        "now: 2030-05-06T01:00:00Z",
    )
    assert result["tasks"]["time"]["output"].startswith("2030-05-06T09:00:00")


@pytest.mark.parametrize("backend", ["openai/m", "decision/m", "embedded/all-MiniLM-L6-v2"])
@pytest.mark.parametrize(
    ("tool", "args", "response", "field", "expected"),
    [
        ("classify", "labels: [a, b]", "b", "label", "b"),
        ("score", "question: How?, levels: [a, b]", "a", "level", "a"),
        ("gate", "question: Good?", "reject", "verdict", "reject"),
        ("anomaly", "history: [x, y, z]", "anomalous", "verdict", "anomalous"),
        ("dedupe", "against: [x, y, z]", "1", "duplicate_of", 1),
        ("dedupe", "against: [x, y, z]", "unique", "verdict", "unique"),
    ],
)
def test_decision_is_uncertain_without_a_stub(run_case, backend, tool, args, response, field, expected):
    if backend.startswith("embedded/") and tool in ("classify", "score", "gate"):
        labels = ("pass", "reject") if tool == "gate" else "ab"
        args += f", examples: {[{'text': f'{label} {n}', 'label': label} for label in labels for n in range(5)]}"
    step = f"{{invoke: {{tool: 'nika:{tool}', args: {{input: text, model: {backend}, {args}}}}}}}"
    tasks = run_case(f"nika: d\ntasks:\n  given: {step}\n  open: {step}", f"models: {{given: {{say: {response}}}}}")[
        "tasks"
    ]
    assert (tasks["given"]["output"][field], tasks["open"]["output"]["uncertain"]) == (expected, True)


def test_inline_tasks_accept_stubs_and_changes_stay_in_the_overlay(project, run_case):
    copy_starter(load_starter("fix-until-green"), project.root / WORKFLOW_FILE)
    case = """
        files: {./src/sums.py: "a - b\\n"}
        processes:
          rounds/test: [{stdout: 1 failed, exit_code: 1}, {stdout: 1 passed}]
        models:
          rounds/fix: [{call: "nika:write", args: {path: src/sums.py, content: "a + b\\n"}}, {say: Fixed.}]
        answers: {keep: false}
    """
    project.write("src/sums.py", "untouched")
    tasks = run_case(project.read(WORKFLOW_FILE), case)["tasks"]
    assert tasks["change"]["output"]["diff"].endswith("-a - b\n+a + b\n")
    assert tasks["undo"]["output"] == {"restored": ["src/sums.py"]}
    assert (project.read("src/sums.py"), (project.root / ".nika").exists()) == ("untouched", False)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("model: {}", "there is no key `model`. Did you mean `models`?"),
        ("models: {graft: {say: x}}", "in `models`, there is no task `graft`. Did you mean `draft`?"),
        ("models: {draft: hello}", "in `models.draft`, give a mapping"),
        ("models: {draft: {}}", "needs `say`, `call` or `error`"),
        ("processes: {draft: {exit_code: one}}", "in `processes.draft`, Expected `int`"),
        ("answers: {approve: banana}", "It takes true or false"),
        ("inputs: {new: x}", "Did you mean `news`?"),
        ("files: {a: x, a/b: y}", "'a/b' cannot be a file's path"),
        ("now: tomorrow", "`now`"),
        ("- a", "must be a mapping"),
        ("a: [", "line"),
    ],
)
def test_invalid_case_is_reported_and_not_updated(project, run_test_command, case, message):
    project.write_workflow(load_starter("human-gated").workflow_text)
    project.write(CASE, case)
    status, printed = run_test_command("--update")
    assert (status, project.read(CASE)) == (3, case)
    assert f"NIKA-REHEARSAL-001: {CASE}: " in printed
    assert message in printed


def test_missing_answers_and_unused_stubs_are_reported(project, run_test_command):
    project.write_workflow(GREETING)
    assert "nika test flow.nika.yaml --update" in run_test_command()[1]
    assert "Give it under `inputs`, as name: VALUE." in run_test_command("--update")[1]
    assert project.read(CASE) == ""
    project.write(CASE, "inputs: {name: Ada}\ntools: {greet: {result: hi}}")
    assert "nothing used the stub `tools.greet`" in run_test_command("--update")[1]
    project.write_workflow(textwrap.dedent(GREETING).replace("prompt", "promt"))
    assert run_test_command()[0] == 2


def test_questions_of_ask_are_answered_in_order(project, run_test_command, run_case):
    workflow = """
        nika: asked
        tasks:
          ask:
            invoke:
              tool: nika:ask
              args:
                input: text
                questions: {team: {type: classify, labels: [a, b]}, urgent: {type: gate, question: "Urgent?"}}
    """
    answers = run_case(workflow, "models: {ask: {say: [b, pass]}}")["tasks"]["ask"]["output"]["answers"]
    assert (answers["team"]["label"], answers["urgent"]["verdict"]) == ("b", "pass")
    project.write(CASE, "models: {ask: {say: [c, pass]}}")
    assert "in `models.ask`, `c` is not one of: a, b, uncertain." in run_test_command("--update")[1]


def test_case_in_the_manual_is_valid(project):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    project.write(CASE, page.split("```yaml\n")[1].split("```")[0])
    assert read_case(str(project.root / CASE)).processes["tests"].exit_code == 1


def test_invalid_case_does_not_stop_other_cases(project, run_test_command):
    project.write_workflow(GREETING)
    project.write(CASE, "inputs: {nam: Ada}")
    project.write("flow.test-good.yaml", "inputs: {name: Ada}")
    status, printed = run_test_command("--update")
    assert status == 3
    assert "flow.test-good.yaml: updated" in printed
