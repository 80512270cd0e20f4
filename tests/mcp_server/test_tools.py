"""The MCP tools, and which files they can access. These tests share one server."""

import asyncio
import json
import os
import re

import jsonschema_rs
import pytest
from support.mcp_session import open_mcp_session
from support.project import Project, wait_until

import nika
from nika.language.yaml_parser import load_yaml

PRIVATE_TEXT = "not-for-the-assistant"
GREET_WORKFLOW = """
    # Greets someone.
    nika: greet
    inputs:
      who: { type: string, required: true, description: A name }
      times: { type: integer, default: 1 }
    tasks:
      say: { invoke: { tool: "nika:jq", args: { input: "${{ inputs.who }}", expression: '"hi " + .' } } }
    outputs:
      greeting: ${{ tasks.say.output }}
"""
QUESTION_WORKFLOW = """
    nika: ask
    tasks:
      sure: { invoke: { tool: "nika:prompt", args: { message: "Sure?"RISK } } }
      later: { after: { sure: success }, invoke: { tool: "nika:log", args: { message: done } } }
    outputs:
      sure: ${{ tasks.sure.output }}
"""
SLOW_WORKFLOW = """
    nika: slow
    tasks:
      nap:
        for_each: { items: ITEMS, max_parallel: 1 }
        invoke: { tool: "nika:wait", args: { duration: 100ms } }
""".replace("ITEMS", str(list(range(600))))


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    shared_project = Project(tmp_path_factory.mktemp("assistant") / "project")
    shared_project.write("greet.nika.yaml", GREET_WORKFLOW)
    shared_project.write("slow.nika.yaml", SLOW_WORKFLOW)
    for risk in ("low", "high", "none"):
        shared_project.write(
            f"{risk}.nika.yaml", QUESTION_WORKFLOW.replace("RISK", "" if risk == "none" else f", risk: {risk}")
        )
    shared_project.write("prompt.md", "A prompt of the project's own.")
    shared_project.write(
        "own.nika.yaml", "nika: own\nmodel: mock/echo\ntasks:\n  a: {infer: {prompt: {file: prompt.md}}}"
    )
    private_workflow = (
        f"nika: other\ntasks:\n  a: {{invoke: {{tool: 'nika:log', args: {{message: {PRIVATE_TEXT}}}}}}}\n"
    )
    for name in (".env", "notes.txt", "other.yaml", "../outside.nika.yaml", ".git/hidden.nika.yaml", "hard.txt"):
        shared_project.write(name, private_workflow)
    shared_project.write("SKILL.md", f"---\nname: s\ndescription: d\n---\n{PRIVATE_TEXT}")
    shared_project.write("nika.yaml", f"nika: {PRIVATE_TEXT}\n")
    shared_project.write(".mcp.json", json.dumps({"mcpServers": {}, "note": PRIVATE_TEXT}))
    shared_project.write(".nika/state.nika.yaml", private_workflow)
    (shared_project.root / "link.nika.yaml").symlink_to("notes.txt")
    (shared_project.root / "out.nika.yaml").symlink_to("../outside.nika.yaml")
    (shared_project.root / "up").symlink_to("..")
    os.link(shared_project.root / "hard.txt", shared_project.root / "hard.nika.yaml")
    os.mkfifo(shared_project.root / "pipe.nika.yaml")
    yield shared_project
    for process in shared_project.processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def assistant(shared_project):
    with open_mcp_session(shared_project.root, env={"PRIVATE": PRIVATE_TEXT}) as session:
        yield session


def test_guide_examples_are_valid_and_behave_as_described(assistant):
    examples = re.findall(r"(?ms)^```yaml\n(.*?)^```", assistant.call_tool("read_guide"))
    schema = assistant.call_tool("read_schema")
    audits = [assistant.write_workflow(f"guide/{index}.nika.yaml", text) for index, text in enumerate(examples)]
    assert [(audit["errors"], audit["hints"]) for audit in audits] == [([], [])] * 3
    assert [audit["needs_approval"] for audit in audits] == [False, False, True]
    assert all(jsonschema_rs.is_valid(schema, load_yaml(text)) for text in examples)
    assert assistant.call_tool("start_run", path="guide/0.nika.yaml")["outputs"]["count"] == 2
    assert "The site is down." in assistant.call_tool("start_run", path="guide/1.nika.yaml")["outputs"]["reply"]


def test_reference_tools_describe_tools_templates_and_codes(assistant):
    assert "nika:fetch" in assistant.call_tool("describe_tools")["tools"]
    assert assistant.call_tool("describe_tools", name="write")["permits"] == ["tools", "fs.write"]
    assert "Did you mean `nika:fetch`" in assistant.expect_error("describe_tools", name="fetc")
    assert "chain" in assistant.call_tool("read_template")["templates"]
    assert assistant.call_tool("check_workflow", content=assistant.call_tool("read_template", name="chain")["content"])[
        "valid"
    ]
    assert "nika approve" in assistant.call_tool("explain", code="NIKA-ASSISTANT-001")["remedy"]
    assert len(assistant.call_tool("explain", code="assistant")["codes"]) == 4


def test_workflow_with_typed_inputs_is_exposed_as_tool(assistant):
    tool = assistant.list_tools()["workflow_greet"]
    assert tool.description.endswith("Greets someone.")
    assert tool.input_schema["required"] == ["who"]
    assert tool.input_schema["properties"]["times"] == {"type": "integer", "default": 1}
    assert assistant.call_tool("workflow_greet", who="Ada")["outputs"] == {"greeting": "hi Ada"}
    assert "`who`" in assistant.expect_error("workflow_greet", who=3)
    assert "workflow_slow" not in assistant.list_tools()


def test_colliding_tool_names_get_distinct_suffixes(assistant):
    assistant.write_workflow("twin/a.nika.yaml", GREET_WORKFLOW)
    assistant.write_workflow("twin_a.nika.yaml", GREET_WORKFLOW.replace("hi ", "yo "))
    names = [name for name in assistant.list_tools() if name.startswith("workflow_twin")]
    assert sorted(assistant.call_tool(name, who="x")["outputs"]["greeting"] for name in names) == ["hi x", "yo x"]


def test_audit_error_has_location_and_prevents_run(assistant):
    (error,) = assistant.write_workflow("wrong.nika.yaml", GREET_WORKFLOW.replace("inputs.who", "inputs.woh"))["errors"]
    assert (error["code"], error["line"]) == ("NIKA-VAR-001", 7)
    assert assistant.expect_error("start_run", path="wrong.nika.yaml").startswith("NIKA-VAR-001: wrong.nika.yaml:7:")


def test_write_backs_up_replaced_content(assistant, shared_project):
    shared_project.write("mine.nika.yaml", "nika: unfinished work\n")
    response = assistant.write_workflow("mine.nika.yaml", GREET_WORKFLOW)
    assert shared_project.read(response["previous_kept_as"]) == "nika: unfinished work\n"
    assert assistant.call_tool("read_workflow", path="mine.nika.yaml").startswith("# Greets someone.\n")


INACCESSIBLE_FILES = [
    *(".env", "nika.yaml", ".mcp.json", "notes.txt", "other.yaml", ".nika/state.nika.yaml", ".git/hidden.nika.yaml"),
    *("../outside.nika.yaml", "up/outside.nika.yaml", "link.nika.yaml", "out.nika.yaml", "hard.nika.yaml"),
]


@pytest.mark.parametrize(
    "path", [*INACCESSIBLE_FILES, "pipe.nika.yaml", "-", "", "a\0.nika.yaml", "nika.yaml/a.nika.yaml"]
)
def test_non_workflow_file_is_not_read_or_written(assistant, shared_project, path):
    for tool in ("read_workflow", "check_workflow", "start_run"):
        assert PRIVATE_TEXT not in assistant.expect_error(tool, path=path)
    assistant.expect_error("write_workflow", path=path, content="nika: x")
    assert path not in [row["path"] for row in assistant.call_tool("list_workflows")["workflows"]]
    assert path not in INACCESSIBLE_FILES or PRIVATE_TEXT in shared_project.read(path)


@pytest.mark.parametrize(
    "verb",
    [
        "infer: {prompt: {file: NAME}}",
        "infer: {prompt: hi, schema: {file: NAME}}",
        "agent: {prompt: hi, skills: [NAME]}",
        "invoke: {workflow: NAME}",
    ],
)
def test_draft_cannot_open_non_workflow_file(assistant, verb):
    for name in (*INACCESSIBLE_FILES, "SKILL.md", "prompt.md", "missing.txt"):
        for permits in ("", "permits: {fs: {read: ['./**', '../**']}}\n"):
            draft = f"nika: reader\nmodel: mock/echo\n{permits}tasks:\n  a: {{{verb.replace('NAME', name)}}}\n"
            audit = assistant.call_tool("check_workflow", content=draft)
            assert audit["errors"][0]["detail"] == f"`{name}` was not opened."
            assert PRIVATE_TEXT not in str(audit)
        assistant.write_workflow("reader.nika.yaml", draft.replace(permits, ""))
        assert assistant.expect_error("start_run", path="reader.nika.yaml").startswith("NIKA-ASSISTANT-001")


def test_draft_cannot_read_environment(assistant):
    assistant.write_workflow(
        "env.nika.yaml", "nika: env\ntasks:\n  a: {invoke: {tool: 'nika:jq', args: {expression: '$ENV'}}}"
    )
    assert "`$ENV` is not available" in assistant.expect_error("start_run", path="env.nika.yaml")


def test_user_workflow_includes_files_and_draft_calls_workflow(assistant):
    run = assistant.call_tool("start_run", path="own.nika.yaml")["run"]
    assert "A prompt of the project's own." in assistant.call_tool("read_task", run=run, task="a")["output"]
    caller = "nika: caller\ntasks:\n  a: {invoke: {workflow: greet.nika.yaml, args: {who: Bo}}}\n"
    assistant.write_workflow("caller.nika.yaml", caller + "outputs:\n  a: ${{ tasks.a.output.greeting }}")
    assert assistant.call_tool("start_run", path="caller.nika.yaml")["outputs"] == {"a": "hi Bo"}


def test_run_must_be_named_by_complete_id(assistant):
    for run in ("last", "../../notes.txt", "notes.txt", ""):
        for tool in ("read_run", "resume_run"):
            assert assistant.expect_error(tool, run=run).startswith("NIKA-WORKSPACE-002")


def test_long_output_is_paginated(assistant):
    run = assistant.call_tool("workflow_greet", who="é" * 45_000)
    assert "outputs" not in run
    parts, offset = [], 0
    while offset is not None:
        page = assistant.call_tool("read_task", run=run["run"], task="(outputs)", offset=offset)
        parts.append(page["output_json_part"])
        offset = page.get("next_offset")
    assert (len(parts), json.loads("".join(parts))) == (3, {"greeting": "hi " + "é" * 45_000})


def test_low_risk_question_can_be_answered_once(assistant, shared_project):
    paused = nika.run("low.nika.yaml", cwd=shared_project.root)
    row = assistant.call_tool("list_runs", waiting=True)["runs"][0]
    assert (row["run"], row["yours"], row["questions"][0]["you_may_answer"]) == (paused.id, False, True)
    assert "true or false" in assistant.expect_error("answer_question", run=paused.id, task="sure", answer=7)
    resumed = assistant.call_tool("answer_question", run=paused.id, task="sure", answer=True)
    assert resumed["outputs"] == {"sure": True}
    assert [frame["by"] for frame in shared_project.read_frames("question_answered")] == ["assistant"]
    assert assistant.call_tool("read_run", run=paused.id)["continued_as"] == resumed["run"]
    assert "NIKA-TRACE-005" in assistant.expect_error("answer_question", run=paused.id, task="sure", answer=False)


@pytest.mark.parametrize("risk", ["high", "none"])
def test_other_questions_stay_open_for_person(assistant, shared_project, risk):
    run = assistant.call_tool("start_run", path=f"{risk}.nika.yaml")
    assert not run["questions"][0]["you_may_answer"]
    assert "NIKA-FENCE-005" in assistant.expect_error("answer_question", run=run["run"], task="sure", answer=True)
    assert (
        nika.run(f"{risk}.nika.yaml", cwd=shared_project.root, resume=run["run"], answers={"sure": True}).state
        == "success"
    )


def test_editing_workflow_cannot_remove_question(assistant, shared_project):
    assistant.write_workflow("edited.nika.yaml", QUESTION_WORKFLOW.replace("RISK", ", risk: high"))
    assistant_run_id = assistant.call_tool("start_run", path="edited.nika.yaml")["run"]
    assistant.write_workflow("edited.nika.yaml", QUESTION_WORKFLOW.replace("RISK", ", risk: low"))
    user_run_id = nika.run("edited.nika.yaml", cwd=shared_project.root).id
    assert "NIKA-ASSISTANT-001" in assistant.expect_error("resume_run", run=assistant_run_id)
    assert "NIKA-ASSISTANT-001" in assistant.expect_error("answer_question", run=user_run_id, task="sure", answer=True)


def test_answer_keeps_breakpoint_and_task_selection(assistant, shared_project):
    text = QUESTION_WORKFLOW.replace("RISK", ", risk: low").replace("after: { sure: success }, ", "")
    assistant.write_workflow("held.nika.yaml", text)
    breakpoint_run_id = nika.run("held.nika.yaml", cwd=shared_project.root, pause_before=["later"]).id
    assert "pause before `later`" in assistant.expect_error(
        "answer_question", run=breakpoint_run_id, task="sure", answer=True
    )
    single_task_run_id = nika.run("low.nika.yaml", cwd=shared_project.root, task="sure").id
    assert (
        assistant.call_tool("answer_question", run=single_task_run_id, task="sure", answer=True)["tasks"]["later"]
        != "success"
    )


@pytest.mark.parametrize(
    "option",
    [
        "skip",
        "from_task",
        "retry_interrupted",
        "confirm_interrupted",
        "accept_changes",
        "max_cost_usd",
        "model",
        "answerer",
        "answers",
        "cwd",
        "config",
        "by",
    ],
)
def test_person_only_options_are_not_tool_parameters(assistant, option):
    assert "unknown field" in assistant.expect_error("start_run", path="low.nika.yaml", **{option: "x"})
    assert not any(option in tool.input_schema["properties"] for tool in assistant.list_tools().values())


def test_assistant_pauses_resumes_and_stops_its_own_run(assistant):
    run = assistant.call_tool("start_run", path="slow.nika.yaml", wait_seconds=0)
    assert run["state"] == "running"
    assistant.expect_error("control_run", run=run["run"], directive="skip")
    assistant.call_tool("control_run", run=run["run"], directive="pause")
    assert assistant.call_tool("read_run", run=run["run"], wait_seconds=60)["reason"] == "paused by assistant"
    resumed_run_id = assistant.call_tool("resume_run", run=run["run"], wait_seconds=0)["run"]
    assistant.call_tool("control_run", run=resumed_run_id, directive="stop")
    assert assistant.call_tool("read_run", run=resumed_run_id, wait_seconds=60)["state"] == "cancelled"


def test_assistant_cannot_override_person(assistant, shared_project):
    assistant_run_id = assistant.call_tool("start_run", path="slow.nika.yaml", wait_seconds=0)["run"]
    nika.control(assistant_run_id, "stop", by="ada", cwd=shared_project.root)
    assistant.call_tool("read_run", run=assistant_run_id, wait_seconds=60)
    assert "told to stop by ada" in assistant.expect_error("resume_run", run=assistant_run_id)
    shared_project.start("run", "slow.nika.yaml")
    wait_until(lambda: nika.runs(cwd=shared_project.root)[0].id != assistant_run_id)
    user_run_id = nika.runs(cwd=shared_project.root)[0].id
    assert "NIKA-ASSISTANT-003" in assistant.expect_error("control_run", run=user_run_id, directive="stop")
    assert "NIKA-ASSISTANT-003" in assistant.expect_error("resume_run", run=user_run_id)


def test_listening_client_is_notified_of_tool_changes(assistant):
    async def write_while_listening():
        async with asyncio.timeout(60), assistant.client.listen(tools_list_changed=True) as events:
            await assistant.client.call_tool("write_workflow", {"path": "notified.nika.yaml", "content": "nika: x"})
            return await anext(aiter(events))

    assert type(assistant.portal.call(write_while_listening)).__name__ == "ToolsListChanged"


def test_short_suffix_is_accepted(assistant):
    assistant.write_workflow("brief.nika", GREET_WORKFLOW)
    assert assistant.call_tool("workflow_brief", who="Ada")["outputs"] == {"greeting": "hi Ada"}


def test_messages_that_quote_long_data_are_truncated(assistant):
    assistant.write_workflow(
        "verbose.nika.yaml",
        """
        nika: verbose
        inputs: {text: {type: string, required: true}}
        tasks:
          ask: {invoke: {tool: "nika:prompt", args: {message: "${{ inputs.text }}", risk: low}}}
          fail: {invoke: {tool: "nika:assert", args: {condition: false, message: "${{ inputs.text }}"}}}
        """,
    )
    paused = assistant.call_tool("workflow_verbose", text="x" * 200_000)
    row = assistant.call_tool("list_runs", limit=1)
    failed = assistant.call_tool("answer_question", run=paused["run"], task="ask", answer=True)
    for response in (paused, row, failed, assistant.call_tool("read_task", run=failed["run"], task="fail")):
        assert "cut from 200,000" in str(response)
        assert len(str(response)) < 25_000
