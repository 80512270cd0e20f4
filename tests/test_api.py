import asyncio
import inspect
import pickle
import sys
import threading
import typing
from functools import partial

import msgspec
import pytest
import yaml
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE
from support.scenarios import PROCESS_WORKFLOW, crash_during_effect, pause_for_review

import nika

ECHO_WORKFLOW = """
    nika: echo
    inputs: {word: {type: string, required: true}}
    tasks: {say: {infer: {model: openai/m, prompt: "${{ inputs.word }}"}}}
    outputs: {response: "${{ tasks.say.output }}"}
"""


def test_check_reports_errors_and_run_raises(project):
    project.write_workflow(ECHO_WORKFLOW.replace("inputs.word", "inputs.ward"))
    report = nika.check(WORKFLOW_FILE, cwd=project.root)
    assert not report.valid
    assert "word" in report.errors[0].detail + report.errors[0].fix
    with pytest.raises(nika.InvalidWorkflowError) as rejected:
        project.run()
    assert pickle.loads(pickle.dumps(rejected.value)).report.errors == report.errors


@pytest.mark.parametrize("options", [{}, {"inputs": {"word": 1}}, {"inputs": {"word": object()}}, {"input": {}}])
def test_invalid_options_raise_usage_error(project, options):
    with pytest.raises(nika.UsageError):
        project.run(ECHO_WORKFLOW, **options)


def test_runs_are_concurrent_and_cancelled_run_resumes(project, model):
    model.script = lambda request: Answer(request.prompt, delay=60 if request.prompt == "slow" else 0)
    project.write_workflow(ECHO_WORKFLOW)

    async def main():
        slow = asyncio.create_task(nika.arun(WORKFLOW_FILE, cwd=project.root, inputs={"word": "slow"}))
        fast = await asyncio.gather(
            *(nika.arun(WORKFLOW_FILE, cwd=project.root, inputs={"word": word}) for word in "abc")
        )
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow
        return [result.outputs["response"] for result in fast]

    assert asyncio.run(main()) == ["a", "b", "c"]
    (cancelled,) = [run for run in nika.runs(cwd=project.root) if run.state == "cancelled"]
    model.set_answers("late")
    assert project.run(resume=cancelled.id).outputs == {"response": "late"}


def test_exception_in_on_frame_cancels_run_and_is_reraised(project):
    def on_frame(frame):
        if frame.kind == "task_started":
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        project.run(ECHO_WORKFLOW, inputs={"word": "a"}, on_frame=on_frame)
    assert nika.read("last", cwd=project.root).state == "cancelled"
    assert project.resume().state == "success"


def test_functions_need_permits_and_blocking_functions_run_concurrently(project, model):
    barrier = threading.Barrier(2, timeout=30)

    @nika.tool(idempotent=True)
    def rendezvous(side: int) -> int:
        barrier.wait()
        return side * 2

    def wipe() -> None:
        raise AssertionError("it was not granted")

    model.set_answers(build_tool_call("mcp:app/rendezvous", side=1), build_tool_call("mcp_app_wipe"))
    text = """
        nika: functions
        model: openai/m
        permits: {tools: ["mcp:app/rendezvous"]}
        tasks:
          direct: {invoke: {tool: "mcp:app/rendezvous", args: {side: 21}}}
          loop: {agent: {prompt: go, tools: ["mcp:app/rendezvous"]}}
    """
    result = project.run(text, tools={"app": [rendezvous, wipe]})
    assert result.tasks["direct"].output == 42
    assert model.requests[1].tool_results == ["2"]
    assert result.error["code"] == "NIKA-SEC-002"
    assert len(model.requests[0].tools) == 1


def test_cancellation_inside_function_fails_its_task(project):
    async def fetch() -> str:
        inner_task = asyncio.ensure_future(asyncio.sleep(60))
        inner_task.cancel()
        return await inner_task

    text = 'nika: f\npermits: {tools: ["mcp:app/fetch"]}\ntasks: {get: {invoke: {tool: "mcp:app/fetch"}}}'
    result = project.run(text, tools={"app": [fetch]})
    assert (result.state, result.error["code"]) == ("failure", "NIKA-MCP-002")


def test_on_frame_may_exit_and_must_be_synchronous(project):
    with pytest.raises(SystemExit):
        project.run(
            ECHO_WORKFLOW, inputs={"word": "a"}, on_frame=lambda frame: frame.kind == "task_started" and sys.exit()
        )
    assert nika.read("last", cwd=project.root).reason == "`on_frame` raised an exception"
    queue = asyncio.Queue()
    for on_frame in (3, queue.put, lambda frame: queue.put(frame)):
        with pytest.raises(nika.UsageError, match="synchronous function"):
            project.run(inputs={"word": "a"}, on_frame=on_frame)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: nika.run(None),
        lambda: nika.check(WORKFLOW_FILE.encode()),
        lambda: nika.check(WORKFLOW_FILE, model=3),
        lambda: nika.read(7),
        lambda: nika.runs(cwd="no-such-directory"),
        lambda: nika.inbox(cwd=3),
    ],
)
def test_invalid_argument_raises_usage_error(project, monkeypatch, invalid_call):
    project.write_workflow(ECHO_WORKFLOW)
    monkeypatch.chdir(project.root)
    with pytest.raises(nika.UsageError):
        invalid_call()


def test_control_rejects_blocking_call_and_invalid_arguments(project):
    project.write_workflow('nika: sleep\ntasks: {sleep: {invoke: {tool: "nika:wait", args: {duration: 10m}}}}')

    async def main():
        frames = asyncio.Queue()
        running = asyncio.create_task(nika.arun(WORKFLOW_FILE, cwd=project.root, on_frame=frames.put_nowait))
        send_directive = partial(nika.control, (await frames.get()).fields["run"], cwd=project.root)
        with pytest.raises(nika.UsageError, match="to_thread"):
            send_directive("stop")
        with pytest.raises(nika.UsageError, match="arun"):
            project.run()
        for invalid_call in (
            partial(send_directive, None),
            partial(send_directive, "skip", 0),
            partial(send_directive, "stop", by=7),
        ):
            with pytest.raises(nika.UsageError, match="must be"):
                await asyncio.to_thread(invalid_call)
        await asyncio.to_thread(send_directive, "stop")
        return await running

    assert asyncio.run(main()).state == "cancelled"


@pytest.mark.parametrize(
    "options",
    [
        {"variables": {"ratio": 1}},
        {"inputs": {1: 2}},
        {"inputs": {"ratio": float("nan")}},
        {"skip": [1]},
        {"max_cost_usd": True},
        {"max_cost_usd": 10**400},
    ],
)
def test_option_contents_are_validated(project, options):
    with pytest.raises(nika.UsageError):
        project.run(
            "nika: v1\nworkflow: w\nvars: {ratio: 1}\ntasks: [{id: a, infer: {model: mock/echo, prompt: x}}]", **options
        )


def test_resume_without_functions_does_not_consume_approval(project):
    def pay() -> str:
        return "paid"

    text = """
        nika: pay
        permits: {tools: ["mcp:app/pay"]}
        tasks:
          sure: {invoke: {tool: "nika:prompt", args: {message: "Pay?"}}}
          pay:
            with: {sure: "${{ tasks.sure.output }}"}
            when: ${{ with.sure == true }}
            invoke: {tool: "mcp:app/pay"}
    """
    project.run(text, tools={"app": [pay]})
    rejected = project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--answer", "sure=yes")
    assert rejected.returncode == 3
    assert "Python functions" in rejected.stderr
    assert len(nika.inbox(cwd=project.root)) == 1
    assert project.resume(answers={"sure": True}, tools={"app": [pay]}).tasks["pay"].output == "paid"


def test_stale_approval_needs_accept_changes(project):
    pause_for_review(project)
    project.write("docs/<b>notice.txt", "edited")
    (wait,) = project.resume(answers={"approve": True}).waits
    assert (wait["reason"], wait["files"], wait["from_task"]) == ("stale", ["docs/<b>notice.txt"], "show")
    with pytest.raises(nika.UsageError, match="NIKA-FENCE-005"):
        project.resume(answers={"approve": True}, accept_changes=True, answerer="assistant")
    assert project.resume(answers={"approve": True}, accept_changes=True).state == "success"


def test_confirm_interrupted_runs_successors_without_repeating_effect(project):
    result = project.run(resume=crash_during_effect(project), confirm_interrupted=["send"])
    assert result.tasks["record"].status == "success"
    assert project.read("out/sent") == "x\n"


def test_cwd_is_not_trusted_but_config_is(project, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    project.write("nika.yaml", "sandbox: off\n")
    with pytest.raises(nika.UsageError, match="nika trust"):
        project.run(PROCESS_WORKFLOW)
    assert project.run(config=project.root).state == "success"


@pytest.mark.parametrize("name", ["arun", "check", "control", "inbox", "read", "run", "runs", "tool"])
def test_public_function_signature_can_be_inspected(name):
    function = getattr(nika, name)
    assert inspect.signature(function).parameters.keys() <= typing.get_type_hints(function).keys()


def convert_structs(value):
    """Return `value` with its structs as dicts, and nothing else converted."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: convert_structs(member) for key, member in value.items()}
    return [convert_structs(member) for member in value] if isinstance(value, list | tuple) else value


def test_public_values_contain_only_plain_strings(project):
    frames = []
    workflow = """
        nika: statuses
        tasks:
          each: {for_each: {items: [1]}, invoke: {tool: "nika:log", args: {message: item}}}
          fail: {invoke: {tool: "nika:assert", args: {condition: false}}}
          blocked: {after: {fail: success}, invoke: {tool: "nika:log", args: {message: never}}}
          ask: {invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}
    """
    result = project.run(workflow, on_frame=frames.append)
    assert [task.status for task in result.tasks.values()] == ["success", "failure", "cancelled", "waiting"]
    stored = [nika.read("last", cwd=project.root), nika.runs(cwd=project.root), nika.inbox(cwd=project.root)]
    values = convert_structs([result, frames, *stored])
    assert yaml.safe_load(yaml.safe_dump(values)) == values  # safe_dump rejects a subclass of str
