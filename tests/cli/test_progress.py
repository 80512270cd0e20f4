"""What `nika run` reports while a run executes."""

from support.model_server import Answer
from support.project import WORKFLOW_FILE


def test_progress_reports_truncated_recovered_and_unneeded_tasks(project, model):
    model.set_answers(Answer("word " * 100))
    project.write_workflow("""
        nika: progress
        model: openai/m
        tasks:
          long: {infer: {prompt: Go., max_tokens: 5}}
          shaky: {on_error: {recover: 0}, invoke: {tool: "nika:assert", args: {condition: false, message: No way.}}}
          undo: {after: {shaky: failure}, infer: {prompt: Undo.}}
    """)
    stderr = project.run_cli("run", WORKFLOW_FILE).stderr
    assert "NIKA-INFER-005: the answer of `openai/m` was cut off at `max_tokens: 5`" in stderr
    assert "shaky recovered from NIKA-BUILTIN-ASSERT-001" in stderr
    assert "⊘ undo  not needed, since `shaky` succeeded" in stderr
    assert "tokens · unpriced" in stderr


def test_answering_a_run_of_one_task_does_not_start_the_rest(project, model):
    project.write_workflow("""
        nika: part
        model: openai/m
        tasks:
          ask: {invoke: {tool: "nika:prompt", args: {message: "Which?", mode: input}}}
          other: {infer: {prompt: Go.}}
    """)
    assert project.run_cli("run", WORKFLOW_FILE, "--task", "ask").returncode == 4
    assert project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--answer", "ask=this").stdout == '"this"\n'
    assert not model.requests
    assert project.resume().tasks["other"].status == "success"
