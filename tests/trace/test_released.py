"""Every later release must read and resume what an earlier one stored.

Each archive in `released/` is a project directory as that release left it: one run that was killed during an effect,
then resumed until it paused. An archive is never rewritten.
`NIKA_RECORD=1` adds the one of this release, if it is missing.
"""

import os
import tarfile
from pathlib import Path

import pytest
from support.model_server import build_tool_call
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, get_task_statuses, wait_until

import nika
from nika.catalog.version import VERSION
from nika.trace.reader import verify_trace
from nika.trace.store import is_live

ARCHIVE_DIRECTORY = Path(__file__).parent / "released"
SECRET = "swordfish-7d1c"
CHILD_WORKFLOW = """
    nika: child
    model: openai/paid
    inputs: {name: {type: string, required: true}}
    tasks: {ask: {infer: {prompt: "child ${{ inputs.name }}", max_tokens: 50}}}
    outputs: {said: "${{ tasks.ask.output }}"}
"""
WORKFLOW = """
    nika: released
    model: openai/paid
    inputs: {topic: {type: string, required: true}}
    secrets: {token: {source: env, key: RELEASED_TOKEN, egress: [{to: exec}, {to: outputs}]}}
    fence: {budget: {cost_usd: 100}}
    permits: {exec: true, tools: ["nika:read"], fs: {read: ["./notes.txt", "./out/**"], write: ["./out/**"]}}
    tasks:
      notes: {invoke: {tool: "nika:read", args: {path: ./notes.txt}}}
      large: {invoke: {tool: "nika:jq", args: {expression: '"x" * 600000'}}, extract: {size: length}}
      binary: {exec: {shell: "printf 'a\\\\377'", decode: bytes}}
      told: {exec: {shell: 'echo told >> out/effects; echo "$T" >&2; echo "${#T}"', env: {T: "${{ secrets.token }}"}}}
      rows:
        for_each: {items: [1, 2, 2]}
        infer: {prompt: "${{ inputs.topic }} ${{ item }}", max_tokens: 50}
      child: {invoke: {workflow: ./child.nika.yaml, args: {name: a}}}
      loop: {agent: {prompt: count, tools: ["nika:jq"], max_tokens_total: 9000}}
      flaky: {on_error: {recover: fallback}, exec: {shell: "echo flaky >> out/effects; exit 1"}}
      unwanted: {exec: {shell: "echo unwanted >> out/effects"}}
      colour: {invoke: {tool: "nika:prompt", args: {message: "Which?", mode: choice, choices: [red, blue]}}}
      approve: {invoke: {tool: "nika:prompt", args: {message: "Go on?", risk: high}}}
      deploy:
        after: {notes: success, large: success, binary: success, told: success, rows: success, child: success,
                loop: success, flaky: success}
        exec: {shell: "echo deploy >> out/effects; until test -e out/go; do sleep 0.1; done"}
      last:
        after: {deploy: success}
        with: {go: "${{ tasks.approve.output }}", colour: "${{ tasks.colour.output }}"}
        when: ${{ with.go == true }}
        infer: {prompt: "${{ with.colour }}", max_tokens: 50}
    outputs:
      all:
        - ${{ tasks.notes.output }}
        - ${{ tasks.large.size }}
        - ${{ tasks.told.output }}
        - ${{ tasks.rows.output }}
        - ${{ tasks.child.output }}
        - ${{ tasks.loop.output }}
        - ${{ tasks.flaky.output }}
        - ${{ tasks.last.output }}
"""
parametrize_archive = pytest.mark.parametrize(
    "archive", sorted(ARCHIVE_DIRECTORY.glob("*.tar.gz")), ids=lambda archive: archive.name
)


@pytest.fixture(autouse=True)
def scripted_environment(model, monkeypatch):
    def answer_request(request):
        if request.prompt != "count":
            return f"about {request.prompt}"
        return (
            build_tool_call("nika:jq", expression=". + 1", input=len(request.tool_results))
            if len(request.tool_results) < 2
            else "two"
        )

    model.script = answer_request
    monkeypatch.setenv("RELEASED_TOKEN", SECRET)


def extract_archive(archive, project):
    with tarfile.open(archive) as stored:
        stored.extractall(project.root, filter="data")


def test_current_release_has_archive(project):
    archive = ARCHIVE_DIRECTORY / f"{VERSION}.tar.gz"
    if os.environ.get("NIKA_RECORD") and not archive.exists():
        for name, text in {
            WORKFLOW_FILE: WORKFLOW,
            "child.nika.yaml": CHILD_WORKFLOW,
            "nika.yaml": PRICED_SETTINGS,
            "notes.txt": "é",
        }.items():
            project.write(name, text)
        flags = "--var", "topic=tides", "--skip", "unwanted", "--by", "desk"
        project.crash("run", WORKFLOW_FILE, *flags, when=lambda: "deploy" in project.read("out/effects"))
        wait_until(lambda: not is_live(str(project.trace)))
        assert project.resume(answers={"colour": "blue"}, by="desk").state == "paused"
        assert SECRET.encode() not in project.read_stored_bytes()
        with tarfile.open(archive, "w:gz") as stored:
            stored.add(project.root, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))
    assert archive.exists()


@parametrize_archive
def test_stored_traces_are_verified_and_shown(archive, project):
    extract_archive(archive, project)
    paused, killed = nika.runs(cwd=project.root)
    assert (paused.state, verify_trace(paused.trace).verdict) == ("paused", "clean")
    assert verify_trace(killed.trace).verdict == "incomplete"
    for run in paused, killed:
        result = nika.read(run.id, cwd=project.root)
        assert result.tasks["large"].output == "x" * 600_000
        assert result.total.model_calls == 7
        for command in "show", "export":
            assert project.run_cli("trace", command, run.id).returncode == 0
    assert "Go on?" in project.run_cli("inbox").stdout
    refused = project.run_cli("run", WORKFLOW_FILE, "--resume", killed.id)
    assert refused.returncode == 2
    assert paused.id in refused.stderr


@parametrize_archive
def test_stored_run_resumes_and_repeats_only_interrupted_effect(archive, project, model):
    extract_archive(archive, project)
    previous_spend = nika.read("last", cwd=project.root).total
    project.write("out/go", "")
    assert [wait["task"] for wait in project.resume(answers={"approve": True}).waits] == ["deploy"]

    result = project.resume(retry_interrupted=True)
    rows = ["about tides 1", "about tides 2", "about tides 2"]
    child = {"said": "about child a"}
    assert result.outputs == {"all": ["é", 600_000, "14", rows, child, "two", "fallback", "about blue"]}
    assert [name for name, status in get_task_statuses(result).items() if status == "success"] == ["deploy", "last"]
    assert sorted(project.read("out/effects").split()) == ["deploy", "deploy", "flaky", "told"]
    assert len(model.requests) == 1
    assert result.total.cost_usd == pytest.approx(previous_spend.cost_usd + result.spend.cost_usd)
