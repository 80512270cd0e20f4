"""How infer and agent handle invalid replies, and the limits of an agent."""

import json

import pytest
from support.model_server import Answer, build_tool_call, reserve_closed_url
from support.project import PRICED_SETTINGS, WORKFLOW_FILE

SCHEMA = "{type: object, required: [a], additionalProperties: false, properties: {a: {type: string}}}"
INFER = f"nika: one\nmodel: openai/m\ntasks:\n  ask: {{infer: {{prompt: go, max_tokens: 200, schema: {SCHEMA}}}}}"


def build_agent_workflow(settings="", tools='["nika:read", "nika:edit"]', task="", model="openai/m"):
    return f"""
        nika: loop
        model: {model}
        permits: {{tools: ["nika:read", "nika:edit"], exec: [sh], fs: {{read: [./notes.txt], write: [./notes.txt]}}}}
        tasks:
          work: {{{task} agent: {{prompt: go, tools: {tools}, {settings}}}}}
    """


@pytest.fixture(autouse=True)
def notes(project):
    project.write("notes.txt", "@")


@pytest.mark.parametrize(
    "reply_text, expected",
    [
        ('```json\n{"a": "x"}\n```', "x"),
        ('<think>{"a": "no"}</think>\n```\n{"a": "x"}```', "x"),
        ('{"a": "```json\\n{}\\n``` <think>"}', "```json\n{}\n``` <think>"),
    ],
)
def test_json_is_unwrapped_once(project, model, reply_text, expected):
    model.set_answers(reply_text)
    assert project.run(INFER).tasks["ask"].output == {"a": expected}
    assert len(model.requests) == 1


def test_schema_mismatch_is_repaired_once_and_never_reused(project, model):
    model.set_answers("{'a': 'x'}", '{"a": 1}', '{"a": "x"}')
    assert project.run(INFER).error["code"] == "NIKA-INFER-002"
    assert "not JSON" in model.requests[1].prompt
    assert project.resume().tasks["ask"].output == {"a": "x"}
    assert model.requests[2].prompt == "go"


@pytest.mark.parametrize("answer", [Answer("", tokens=500), Answer("<think>on and on", tokens=500)])
def test_reply_with_only_reasoning_fails_and_is_billed(project, model, answer):
    model.set_answers(answer)
    result = project.run(INFER)
    assert result.error["code"] == "NIKA-INFER-004"
    assert result.spend.tokens == model.billed_tokens


def test_priced_model_without_usage_is_billed_at_its_worst_case(project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    model.set_answers(Answer('{"a": "x"}', usage=False))
    result = project.run(INFER, model="openai/paid")
    assert result.error["code"] == "NIKA-INFER-003"
    assert result.spend.cost_usd > 0.2


def test_unreachable_server_is_reported_once(project, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", reserve_closed_url())
    project.write_workflow(INFER)
    process = project.run_cli("run", WORKFLOW_FILE, "--model", "ollama/m")
    assert process.returncode == 1
    assert process.stderr.count("NIKA-INFER-001") == 1
    assert "ollama serve" in process.stderr


def test_image_is_read_under_the_permits(project, model):
    (project.root / "dot.png").write_bytes(b"\x89PNG")
    text = """
        nika: look
        model: openai/m
        inputs: {file: {type: string}}
        permits: {fs: {read: [./dot.png]}}
        tasks:
          see: {infer: {prompt: what, vision: [{source: file, path: "${{ inputs.file }}"}]}}
    """
    assert project.run(text, inputs={"file": "dot.png"}).state == "success"
    assert "data:image/png;base64,iVBORw==" in model.requests[0].text
    assert project.run(text, inputs={"file": "notes.txt"}).error["code"] == "NIKA-SEC-004"
    (project.root / "dot.png").write_bytes(b"\xff\xd8\xff")
    assert project.run(text, inputs={"file": "dot.png"}).state == "success"
    assert "data:image/jpeg;base64,/9j/" in model.requests[1].text
    (project.root / "dot.png").unlink()
    assert project.run(text, inputs={"file": "dot.png"}).error["code"] == "NIKA-VISION-001"


@pytest.mark.parametrize("provider", ["openai/m", "anthropic/m", "ollama/m"])
def test_only_the_final_answer_is_constrained(project, model, provider):
    model.set_answers(
        build_tool_call("nika:read", path="notes.txt"),
        build_tool_call("nika:done", result={"a": 1}),
        build_tool_call("nika:done", result={"a": "x"}),
    )
    workflow = build_agent_workflow(f"schema: {SCHEMA}", '["nika:read", "nika:done"]', model=provider)
    assert project.run(workflow).tasks["work"].output == {"a": "x"}
    body = model.requests[0].body
    assert not {"response_format", "format", "output_config"} & body.keys()
    assert '"required": ["a"]' in json.dumps(body["tools"][-1])
    assert "Not finished" in model.requests[2].tool_results[-1]


def test_final_text_with_a_schema_mismatch_is_repaired_without_tools(project, model):
    model.set_answers("It is x.", '{"a": "x"}')
    assert project.run(build_agent_workflow(f"schema: {SCHEMA}")).tasks["work"].output == {"a": "x"}
    assert not model.requests[1].tools
    assert "response_format" in model.requests[1].body


def test_truncated_arguments_are_not_run_or_kept_in_the_history(project, model):
    model.set_answers(Answer(calls=[("nika:edit", '{"path": "notes.txt", "find": "@", "replace": "half')]), "gave up")
    assert project.run(build_agent_workflow()).state == "success"
    assert project.read("notes.txt") == "@"
    assert "half" not in model.requests[1].text
    assert "cut off" in model.requests[1].prompt


@pytest.mark.parametrize(
    "text",
    ['{"name": "nika_read", "arguments": {"path": "notes.txt"}}', '<tool_call>{"name": "x"}', 'nika_read(path="a")'],
)
def test_tool_call_as_text_gets_one_correction(project, model, text):
    model.set_answers(text)
    assert project.run(build_agent_workflow()).error["code"] == "NIKA-AGENT-006"
    assert len(model.requests) == 2
    model.set_answers(text, build_tool_call("nika:read", path="notes.txt"), "I read it with nika_read (it was short).")
    assert project.run().state == "success"


def test_retry_repeats_only_the_failed_model_call(project, model):
    model.set_answers(
        build_tool_call("nika:edit", path="notes.txt", find="@", replace="+@"), Answer(status=500), "done"
    )
    assert project.run(build_agent_workflow(task="retry: {max_attempts: 2, backoff_ms: 1},")).state == "success"
    assert project.read("notes.txt") == "+@"
    assert len(model.requests) == 3


def test_tool_error_goes_to_the_model_but_a_permit_denial_is_fatal(project, model):
    model.set_answers(
        build_tool_call("nika:read", pth="notes.txt"), build_tool_call("nika:read", path="../secret"), "done"
    )
    assert project.run(build_agent_workflow()).error["code"] == "NIKA-SEC-004"
    assert "path" in model.requests[1].tool_results[0]
    assert project.resume().state == "success"
    assert len(model.requests) == 3


def test_no_call_of_a_turn_runs_if_one_is_not_granted(project, model):
    edit = ("nika:edit", {"path": "notes.txt", "find": "@", "replace": "gone"})
    model.set_answers(Answer(calls=[edit, ("nika_write", {})]))
    assert project.run(build_agent_workflow()).error["code"] == "NIKA-SEC-002"
    assert project.read("notes.txt") == "@"


def test_resume_with_higher_max_turns_continues_from_the_last_turn(project, model):
    model.script = lambda request: (
        build_tool_call("nika:read", path="notes.txt") if len(request.tool_results) < 3 else "done"
    )
    assert project.run(build_agent_workflow("max_turns: 2")).error["code"] == "NIKA-AGENT-001"
    assert project.resume(build_agent_workflow("max_turns: 9")).state == "success"
    assert len(model.requests) == 4


def test_max_tokens_total_holds_across_resumes(project, model):
    model.script = lambda request: Answer(calls=[("nika:read", {"path": "notes.txt"})], tokens=1000)
    for run in (project.run, project.resume):
        assert run(build_agent_workflow("max_turns: 50, max_tokens_total: 5000")).error["code"] == "NIKA-AGENT-002"
    assert 3000 < model.billed_tokens <= 5000


def test_command_takes_no_arguments_from_the_model(project, model):
    model.set_answers(build_tool_call("command:test", args="; rm notes.txt"), "done")
    project.run(build_agent_workflow("commands: {test: [sh, -c, 'echo $#; exit 3']}", tools="[]"))
    assert json.loads(model.requests[1].tool_results[0]) == {"stdout": "0\n", "stderr": "", "exit_code": 3}


def test_skills_are_appended_to_the_system_prompt(project, model):
    project.write("notes.txt", "---\nname: brief\ndescription: Be brief.\n---\n\nUse few words.\n")
    project.run(build_agent_workflow("system: You help., skills: [./notes.txt]"))
    system = model.requests[0].body["messages"][0]["content"]
    assert system == "You help.\n\n## Skills\n\n### brief\n\nBe brief.\n\nUse few words."


def test_trace_size_is_linear_in_the_turn_count(project, model):
    sizes = []
    for turns in (10, 40):
        model.script = lambda request, n=turns: (
            build_tool_call("nika:read", path="notes.txt") if len(request.tool_results) < n else "done"
        )
        project.run(build_agent_workflow("max_turns: 99"))
        sizes.append(project.trace.stat().st_size)
    assert sizes[1] < 4.1 * sizes[0]


def test_template_in_a_model_answer_is_not_rendered(project, model, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "dummy-3f9a1c77e2b4")
    model.set_answers("${{ secrets.key }}", "ok")
    result = project.run("""
        nika: relay
        model: openai/m
        secrets: {key: {source: env, key: DEPLOY_KEY}}
        permits: {tools: ["nika:write"], fs: {write: [./out.txt]}}
        tasks:
          first: {infer: {prompt: go}}
          second: {with: {said: "${{ tasks.first.output }}"}, infer: {prompt: "Repeat ${{ with.said }}"}}
          save:
            with: {said: "${{ tasks.first.output }}"}
            invoke: {tool: "nika:write", args: {path: ./out.txt, content: "${{ with.said }}"}}
    """)
    assert result.state == "success"
    assert project.read("out.txt") == "${{ secrets.key }}"
    assert model.requests[1].prompt == "Repeat ${{ secrets.key }}"
