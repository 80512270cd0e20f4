"""Resumes a stored run that uses the features which the archives of `test_released.py` lack.

An archive is never rewritten. To add a missing one, set NIKA_RECORD_COMMAND to the `nika` executable of the release.
The run is killed during an agent's third turn, resumed with answers until it pauses, and archived.
"""

import json
import os
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
import support.project
from support.model_server import Answer, build_tool_call
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, get_task_statuses, wait_until

import nika
from nika.trace.reader import verify_trace

ARCHIVE_DIRECTORY = Path(__file__).parent / "released/features"
SECRETS = {"FIRST_TOKEN": 'tango/"7f3a"-secret', "SECOND_TOKEN": "victor-91bc-secret"}
MCP_CONFIG = {"mcpServers": {"calc": {"command": "${RELEASED_PYTHON}", "args": ["${RELEASED_MCP_SERVER}"]}}}
CHILD_WORKFLOW = """
    nika: section
    model: openai/paid
    inputs: {name: {type: string, required: true}}
    tasks:
      lines:
        for_each: {items: [1, 2]}
        infer: {prompt: "line ${{ inputs.name }}${{ item }}", max_tokens: 50}
    outputs: {lines: "${{ tasks.lines.output }}"}
"""
WORKFLOW = """
    nika: features
    model: openai/paid
    secrets:
      first: {source: env, key: FIRST_TOKEN, egress: [{to: exec}]}
      second: {source: env, key: SECOND_TOKEN, egress: [{to: exec}]}
    permits: {exec: true, tools: ["mcp:calc/add"], fs: {read: ["./out/**"], write: ["./out/**"]}}
    fence:
      budget: {cost_usd: 1000}
      supervisors:
        guard:
          owns: [looping, trivial]
          may: [stop, answer]
          rules: [{watch: loop, after: 2, do: stop}, {watch: question, do: answer, value: true}]
        night watch:
          owns: [items, finishing]
          may: [stop]
          rules: [{watch: failures, after: 1, do: decide}, {watch: drift, after: 1, do: stop}]
    tasks:
      typed:
        infer:
          prompt: typed
          system: Be brief.
          temperature: 0.5
          max_tokens: 50
          schema: COUNT
      thinking:
        infer: {model: anthropic/paid, prompt: thinking, max_tokens: 2000,
                thinking: {enabled: true, budget_tokens: 1024}}
      finishing:
        agent: {prompt: finishing, tools: ["mcp:calc/add", "nika:done"], schema: COUNT, max_tokens_total: 20000}
      repairing: {agent: {prompt: repairing, tools: ["nika:jq"], schema: COUNT, max_tokens_total: 20000}}
      toolless: {agent: {prompt: typed, schema: COUNT, max_tokens_total: 20000}}
      looping:
        on_error: {recover: stopped}
        agent: {prompt: looping, tools: ["nika:jq"], max_tokens_total: 20000}
      trivial: {invoke: {tool: "nika:prompt", args: {message: "Trivial?", risk: low}}}
      gate: {invoke: {tool: "nika:gate", args: {model: openai/paid, input: text, question: "Is it text?"}}}
      scored: {invoke: {tool: "nika:gate", args: {model: decision/small, input: text, question: "Is it text?"}}}
      sections:
        for_each: {items: [a, b]}
        invoke: {workflow: ./section.nika.yaml, args: {name: "${{ item }}"}}
      items:
        for_each: {items: [keep, skip, fail]}
        on_error: {recover: recovered}
        exec: {shell: 'echo "item-$I" >> out/effects; test "$I" = keep', env: {I: "${{ item }}"}}
      retried:
        retry: {max_attempts: 2, backoff_ms: 1, on_codes: [NIKA-EXEC-001]}
        exec: {shell: "echo retried >> out/effects; test -e out/retried || { touch out/retried; exit 1; }"}
      echoed:
        exec:
          shell: 'echo echoed >> out/effects; printf "%s " "$A"; printf %s "$B" | base64'
          env: {A: "${{ secrets.first }}", B: "${{ secrets.second }}"}
      logged: {invoke: {tool: "nika:log", args: {message: hello, data: {number: 1}}}}
      emitted: {invoke: {tool: "nika:emit", args: {event_type: progress, payload: 1}}}
      confirmations:
        for_each: {items: [x, y]}
        invoke: {tool: "nika:prompt", args: {message: "${{ item }}?"}}
      approve: {invoke: {tool: "nika:prompt", args: {message: "Publish?"}}}
      publish:
        with: {approved: "${{ tasks.approve.output }}"}
        when: ${{ with.approved == true }}
        exec: {shell: "echo publish >> out/effects"}
      interrupted:
        after: {typed: success, thinking: success, finishing: success, repairing: success, toolless: success,
                looping: success, trivial: success, gate: success, scored: success, sections: success, items: success,
                retried: success, echoed: success, logged: success, emitted: success}
        agent: {prompt: interrupted, tools: ["nika:jq", "nika:done"], schema: COUNT, max_tokens_total: 20000}
      check:
        after: {interrupted: success}
        with: {text: "${{ tasks.echoed.output }}"}
        exec: {shell: "cat > out/echoed", stdin: "${{ with.text }}"}
    outputs:
      counts:
        - ${{ tasks.typed.output.count }}
        - ${{ tasks.finishing.output.count }}
        - ${{ tasks.repairing.output.count }}
        - ${{ tasks.toolless.output.count }}
        - ${{ tasks.interrupted.output.count }}
      verdicts: ["${{ tasks.gate.output.verdict }}", "${{ tasks.scored.output.verdict }}"]
      thinking: ${{ tasks.thinking.output }}
      supervised: ["${{ tasks.looping.output }}", "${{ tasks.trivial.output }}"]
      sections: ${{ tasks.sections.output }}
      items: ${{ tasks.items.output }}
      confirmations: ${{ tasks.confirmations.output }}
""".replace("COUNT", "{type: object, properties: {count: {type: integer}}, required: [count]}")
parametrize_archive = pytest.mark.parametrize(
    "archive", sorted(ARCHIVE_DIRECTORY.glob("*.tar.gz")), ids=lambda archive: archive.name
)


def answer_request(request):
    if "messages" not in request.body:
        return Answer(scores={name: {"type": "noul", "noul": 0.01} for name in request.body["questions"]})
    first_prompt = next(message for message in request.body["messages"] if message["role"] == "user")["content"]
    result_count = len(request.tool_results)
    match first_prompt:
        case "typed":
            return '{"count": 1}'
        case "finishing":
            return (
                build_tool_call("nika:done", result={"count": 2})
                if result_count
                else build_tool_call("mcp:calc/add", a=1, b=1)
            )
        case "repairing":
            return "three" if request.tools else '{"count": 3}'
        case "looping":
            return build_tool_call("nika:jq", expression="1")
        case "interrupted" if result_count < 2:
            return build_tool_call("nika:jq", expression=f"{result_count}")
        case "interrupted":
            return build_tool_call("nika:done", result={"count": 4})
    if "You supervise" in request.text:
        return '{"reason": "It is handled.", "directive": "continue"}'
    if "answer_1" in request.text:
        return '{"answer_1": "yes", "percent_1": 99}'
    return Answer(f"about {request.prompt}", thinking="Let me think." if request.prompt == "thinking" else "")


@pytest.fixture(autouse=True)
def scripted_environment(model, monkeypatch):
    model.script = answer_request
    server_path = Path(support.project.__file__).with_name("mcp_stdio.py")
    for name, value in {**SECRETS, "RELEASED_PYTHON": sys.executable, "RELEASED_MCP_SERVER": str(server_path)}.items():
        monkeypatch.setenv(name, value)


def extract_archive(archive, project):
    with tarfile.open(archive) as stored:
        stored.extractall(project.root, filter="data")


def record_run(project, model):
    project.write(WORKFLOW_FILE, WORKFLOW)
    project.write("section.nika.yaml", CHILD_WORKFLOW)
    project.write("nika.yaml", PRICED_SETTINGS + "  anthropic/paid: {input: 1000, output: 1000}\n")
    project.write(".mcp.json", json.dumps(MCP_CONFIG))
    project.write("out/effects", "")
    last_turn_started = threading.Event()

    def block_last_turn(request):
        if '"interrupted"' in request.text and len(request.tool_results) == 2:
            last_turn_started.set()
            return Answer(hold=threading.Event())
        return answer_request(request)

    model.script = block_last_turn
    process = project.start("run", WORKFLOW_FILE, "--skip", "items[1]", "--by", "desk")
    wait_until(lambda: last_turn_started.is_set() or process.poll() is not None)
    assert last_turn_started.is_set(), process.communicate()[1]
    assert project.run_cli("control", "last", "pause-before", "check").returncode == 0
    process.kill()
    process.wait()
    answers = "--answer", "approve=yes", "--answer", "confirmations[0]=yes"
    resumed = project.run_cli(
        "run", WORKFLOW_FILE, "--resume", "last", *answers, "--pause-before", "interrupted", "--by", "desk"
    )
    assert resumed.returncode == 4, resumed.stderr


@pytest.mark.skipif("NIKA_RECORD_COMMAND" not in os.environ, reason="NIKA_RECORD_COMMAND is not set")
def test_record_missing_archive(project, model, monkeypatch):
    command = [os.environ["NIKA_RECORD_COMMAND"]]
    monkeypatch.setattr(support.project, "COMMAND", command)
    version = subprocess.check_output([*command, "--version"], text=True).split()[1]
    record_run(project, model)
    assert SECRETS["SECOND_TOKEN"].encode() not in project.read_stored_bytes()
    ARCHIVE_DIRECTORY.mkdir(exist_ok=True)
    with tarfile.open(ARCHIVE_DIRECTORY / f"{version}.tar.gz", "x:gz") as stored:
        stored.add(project.root, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))


@parametrize_archive
def test_stored_traces_are_verified_and_shown(archive, project):
    extract_archive(archive, project)
    runs = nika.runs(cwd=project.root)
    assert [verify_trace(run.trace).verdict for run in runs] == ["clean", "incomplete"]
    assert [question.task for question in runs[0].questions] == ["confirmations[1]"]
    for run in runs:
        assert project.run_cli("trace", "show", run.id).returncode == 0
        assert project.run_cli("trace", "export", run.id).returncode == 0


@parametrize_archive
@pytest.mark.parametrize("resumed_trace", ["paused", "killed"])
def test_stored_run_resumes_without_repeating_a_call(archive, resumed_trace, project, model):
    extract_archive(archive, project)
    expected_effects = project.read("out/effects")
    answers = {"confirmations[1]": False}
    if resumed_trace == "killed":
        paused, killed = nika.runs(cwd=project.root)
        os.unlink(paused.trace)
        os.unlink(project.root / ".nika/resumed" / killed.id)
        answers |= {"approve": True, "confirmations[0]": True}
        expected_effects += "publish\n"

    result = project.resume(answers=answers)

    assert [(wait["task"], wait["reason"]) for wait in result.waits] == [("check", "hold")]
    executed_tasks = {name for name, status in get_task_statuses(result).items() if status == "success"}
    assert executed_tasks == {"interrupted", "confirmations"} | (
        {"approve", "publish"} if "approve" in answers else set()
    )
    assert [len(request.tool_results) for request in model.requests] == [2]  # the turn that was in flight

    result = project.resume()

    assert result.outputs == {
        "counts": [1, 2, 3, 1, 4],
        "verdicts": ["pass", "reject"],
        "thinking": "about thinking",
        "supervised": ["stopped", True],
        "sections": [{"lines": ["about line a1", "about line a2"]}, {"lines": ["about line b1", "about line b2"]}],
        "items": ["", None, "recovered"],
        "confirmations": [True, False],
    }
    assert project.read("out/echoed").split() == [SECRETS["FIRST_TOKEN"], "dmljdG9yLTkxYmMtc2VjcmV0"]
    assert project.read("out/effects") == expected_effects
    assert len(model.requests) == 1
