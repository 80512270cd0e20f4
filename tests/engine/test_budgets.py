"""Budgets, filters and task fences, in whole runs."""

import pytest
from support.model_server import Answer, build_tool_call
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, get_task_statuses


def build_batch_workflow(size=20, fence="{}", task=""):
    return f"""
        nika: batch
        model: openai/paid
        fence: {fence}
        tasks:
          each:
            for_each: {{items: {list(range(size))}, fail_fast: false}}
            infer: {{prompt: "row ${{{{ item }}}}", max_tokens: 200}}
            {task}
    """


@pytest.fixture(autouse=True)
def prices(project):
    project.write("nika.yaml", PRICED_SETTINGS)


def test_concurrent_calls_stop_at_the_cost_limit(project, model):
    model.set_answers(Answer("x", tokens=200, input_tokens=20, delay=0.02))
    result = project.run(build_batch_workflow(), max_cost_usd=1.12)
    assert len(model.requests) == 5
    assert result.spend.cost_usd <= 1.12
    assert {failure["code"] for failure in result.tasks["each"].failures} == {"NIKA-FENCE-001"}


def test_resume_has_the_remaining_budget_until_it_is_raised(project, model):
    first = project.run(build_batch_workflow(8, "{budget: {model_calls: 10}}"))
    second = project.resume(build_batch_workflow(20, "{budget: {model_calls: 10}}"))
    assert (first.spend.model_calls, second.spend.model_calls, second.total.model_calls) == (8, 2, 10)
    project.write_workflow(build_batch_workflow(20, "{budget: {model_calls: 20}}"))
    process = project.run_cli("run", WORKFLOW_FILE, "--resume", "last")
    assert process.returncode == 0
    assert len(model.requests) == 20
    assert "· 10 model calls" in process.stderr
    assert "earlier attempts: 20 model calls" in process.stderr


def test_max_cost_flag_applies_to_a_resume(project, model):
    model.set_answers(Answer("x", tokens=200))
    project.run(build_batch_workflow(), max_cost_usd=0.5)
    assert project.resume().total.cost_usd <= 0.5


def test_answer_truncated_by_the_budget_is_a_recoverable_failure(project, model):
    model.set_answers(Answer("long", tokens=200))
    result = project.run(build_batch_workflow(1, "{budget: {tokens: 100}}", "on_error: {recover: short}"))
    assert result.tasks["each"].output == ["short"]
    assert model.requests[0].max_tokens < 100
    assert project.resume(build_batch_workflow(1, "{budget: {tokens: 999}}", "on_error: {recover: short}")).tasks[
        "each"
    ].output == ["long"]


def test_call_without_max_tokens_gets_the_default_limit(project, model):
    project.run("nika: a\nfence: {budget: {tokens: 99999}}\ntasks: {a: {infer: {model: openai/m, prompt: hi}}}")
    assert model.requests[0].max_tokens == 8192


def test_task_budget_and_filters_cover_child_workflows(project, model):
    project.write("child.nika.yaml", build_batch_workflow(3))
    parent = (
        "nika: parent\ntasks:\n  call: {for_each: {items: [1, 2]}, fence: FENCE, invoke: {workflow: ./child.nika.yaml}}"
    )
    assert project.run(parent.replace("FENCE", "{budget: {model_calls: 4}}")).error["code"] == "NIKA-FENCE-001"
    assert len(model.requests) == 4
    assert project.run(parent.replace("FENCE", "{deny_prompt: [row]}")).error["code"] == "NIKA-FENCE-002"
    assert len(model.requests) == 4


def test_only_unwind_tasks_run_after_a_hard_stop(project):
    result = project.run("""
        nika: halt
        model: openai/m
        tasks:
          ask: {fence: {budget: {tokens: 5, hard_stop: true}}, on_error: {skip: true}, infer: {prompt: hi}}
          tidy: {after: {ask: unwind}, invoke: {tool: "nika:uuid"}}
          next: {after: {ask: terminal}, invoke: {tool: "nika:uuid"}}
    """)
    assert get_task_statuses(result) == {"ask": "failure", "tidy": "success", "next": "cancelled"}
    assert result.state == "failure"
    assert result.tasks["next"].cause == "budget"


@pytest.mark.parametrize("answer", ["card 4111", '{"card": "\\u0034111"}', build_tool_call("nika:uuid", version=4111)])
def test_filtered_answer_is_not_stored(project, model, answer):
    model.set_answers(answer)
    result = project.run(r"""
        nika: filtered
        model: openai/m
        fence: {deny_answer: ['4\d{3}']}
        tasks: {a: {agent: {prompt: go, tools: ["nika:uuid"]}}}
    """)
    assert result.error["code"] == "NIKA-FENCE-003"
    assert "value" not in project.read_frames("model_replied")[0]


def test_task_fence_narrows_the_permits(project, model):
    model.set_answers(
        build_tool_call("nika:write", path="src/a", content="x"),
        build_tool_call("nika:write", path="tests/a", content="x"),
    )
    result = project.run("""
        nika: narrow
        model: openai/m
        permits: {tools: ["nika:write"], fs: {write: ["./src/**", "./tests/**"]}}
        tasks:
          edit: {fence: {permits: {fs: {write: ["./src/**"]}}}, agent: {prompt: go, tools: ["nika:write"]}}
    """)
    assert result.error["code"] == "NIKA-SEC-004"
    assert project.read("src/a")
    assert not project.read("tests/a")


def test_proposed_call_runs_only_if_allowed(project, model):
    model.set_answers(Answer(calls=[("nika:uuid", {}), ("nika:write", {"path": "out/a", "content": "x"})]))
    result = project.run("""
        nika: proposal
        model: openai/m
        permits: {tools: ["nika:write", "nika:uuid"], fs: {write: ["./out/**"]}}
        tasks:
          choose: {infer: {prompt: go, propose: ["nika:uuid", "nika:write"]}}
          act:
            with: {actions: "${{ tasks.choose.output.actions }}"}
            for_each: {items: "${{ with.actions }}", fail_fast: false}
            invoke: {request: "${{ item }}", allow: ["nika:uuid"]}
    """)
    assert [(failure["index"], failure["code"]) for failure in result.tasks["act"].failures] == [(1, "NIKA-SEC-002")]
    assert not project.read("out/a")


def test_filters_match_decoded_text(project, model):
    text = r"""
        nika: filtered
        model: openai/m
        fence: {deny_prompt: ['\b\d{16}\b'], deny_answer: ['^SECRET']}
        const: {rows: ["name\n4111111111111111"]}
        tasks:
          escaped: {infer: {prompt: "${{ const.rows }} "}}
          thought: {infer: {prompt: go}}
    """
    model.set_answers("<think>hm</think>SECRET plan")
    assert [task.error["code"] for task in project.run(text).tasks.values()] == ["NIKA-FENCE-002", "NIKA-FENCE-003"]


def test_hard_stop_interrupts_a_wait(project):
    result = project.run("""
        nika: halt
        tasks:
          nap: {invoke: {tool: "nika:wait", args: {duration: 1h}}}
          ask: {fence: {budget: {tokens: 5, hard_stop: true}}, infer: {model: openai/m, prompt: hi}}
    """)
    assert get_task_statuses(result) == {"nap": "cancelled", "ask": "failure"}


def build_recovering_workflow(token_limit):
    return f"""
        nika: recover
        model: openai/m
        tasks:
          draft:
            fence: {{budget: {{tokens: {token_limit}}}}}
            on_error: {{recover: "${{{{ error.message }}}}"}}
            infer: {{prompt: Write., max_tokens: 2000}}
          report:
            with: {{draft: "${{{{ tasks.draft.output }}}}"}}
            infer: {{prompt: "Report ${{{{ with.draft }}}}"}}
    """


def test_recovered_budget_error_is_replayed_until_the_budget_changes(project, model):
    model.set_answers(Answer("A draft.", tokens=1000))
    first = project.run(build_recovering_workflow(500))
    assert "was cut at" in first.tasks["draft"].output
    assert project.resume().spend.model_calls == 0
    assert project.resume(build_recovering_workflow(5000)).tasks["draft"].output == "A draft."
