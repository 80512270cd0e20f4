"""What `nika trace show` and the summary report about a run."""

from support.model_server import build_tool_call
from support.project import WORKFLOW_FILE

AGENT = """
    nika: look
    model: openai/m
    permits: {tools: ["nika:read"], fs: {read: ["./notes/**"]}}
    tasks:
      look:
        agent: {prompt: Look., tools: ["nika:read"], max_turns: 40}
        on_error: {recover: nothing}
"""


def test_history_shows_agent_calls_errors_and_recoveries(project, model):
    model.set_answers(
        build_tool_call("nika:read", path="notes/gone.md"), build_tool_call("nika:read", path="private.md")
    )
    project.run(AGENT)
    steps = project.run_cli("trace", "show").stdout.splitlines()[3:8]
    assert [step.partition(": ")[0].strip() for step in steps] == [
        '→ nika:read {"path":"notes/gone.md"}',
        "← NIKA-BUILTIN-READ-001",
        '→ nika:read {"path":"private.md"}',
        "← NIKA-SEC-004",
        "recovered from NIKA-SEC-004",
    ]


def test_long_history_is_truncated_and_model_text_is_sanitized(project, model):
    project.write("notes/a.md", "a")
    model.set_answers(
        *[build_tool_call("nika:read", path="notes/a.md")] * 35, "\x1b[2JDone.\n✔ forged" + " word" * 30_000
    )
    project.run(AGENT)
    lines = project.run_cli("trace", "show").stdout.splitlines()
    assert lines[3] == "    … 6 earlier steps"
    assert lines[33].startswith("    said: ")
    assert "Done. ✔ forged" in lines[33]
    assert lines[33].endswith("…")
    assert "\x1b" not in lines[33]
    assert lines[34] == ""


def test_secret_in_a_step_is_masked(project, model, monkeypatch):
    monkeypatch.setenv("NIKA_OPENAI_API_KEY", "hush-hush-hush-1234")
    model.set_answers(build_tool_call("nika:read", path="notes/hush-hush-hush-1234"), "It is hush-hush-hush-1234.")
    project.run(AGENT)
    output = project.run_cli("trace", "show").stdout
    assert "said: It is ••••••" in output
    assert "hush" not in output


def test_children_follow_their_caller_and_answers_name_who_gave_them(project):
    project.write("child.nika.yaml", 'nika: child\ntasks: {ask: {invoke: {tool: "nika:prompt", args: {message: Go}}}}')
    project.run("""
        nika: parent
        tasks:
          each: {for_each: {items: [1, 2]}, invoke: {workflow: ./child.nika.yaml}}
          later: {after: {each: success}, invoke: {tool: "nika:log", args: {message: done}}}
    """)
    project.resume(answers={"each[0]/ask": True, "each[1]/ask": False}, by="desk")
    lines = project.run_cli("trace", "show").stdout.splitlines()[2:8]
    assert [line.strip().partition("  ")[0] for line in lines] == [
        "✔ each",
        "✔ each[0]/ask",
        "desk answered true",
        "✔ each[1]/ask",
        "desk answered false",
        "✔ later",
    ]


def test_pause_summary_shows_fan_out_progress(project):
    project.write_workflow("""
        nika: ask
        tasks:
          each: {for_each: {items: [a, b, c]}, invoke: {tool: "nika:prompt", args: {message: "${{ item }}?"}}}
    """)
    assert "finished" not in project.run_cli("run", WORKFLOW_FILE).stderr
    paused = project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--answer", "each[1]=yes")
    assert "each: 1 of 3 items finished" in paused.stderr
