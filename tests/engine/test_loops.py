"""`loop` and inline workflows at run time: results, policies around a loop, and resumes."""

import tracemalloc
from pathlib import Path

import pytest
import yaml
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE, get_task_statuses
from support.web_server import RecordingServer

import nika

PERMITS = """{exec: true, tools: ["nika:read", "nika:write"], fs: {read: ["./out/**"], write: ["./out/**"]}}"""
INCREMENT = """invoke: {tool: "nika:value", args: {value: "${{ loop.previous + 1 }}"}}"""
ASK_MODEL = """infer: {prompt: "after ${{ loop.previous }}"}"""
REVIEWED_ROUNDS = """
    loop: {max_iterations: 3, until: "${{ loop.output.approved }}"},
    invoke: {
      tasks: {
        draft: {infer: {prompt: "draft ${{ loop.index }}"}},
        review: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Good?"}}}},
      outputs: {approved: "${{ tasks.review.output }}"}}
"""


def build_workflow(task, top_level_keys=""):
    return f"""
        nika: looped
        model: openai/m
        permits: {PERMITS}
        {top_level_keys}
        tasks: {{rounds: {{{" ".join(task.split())}}}}}
        outputs: {{result: "${{{{ tasks.rounds.output }}}}"}}
    """


def list_prompts(model):
    return [request.prompt for request in model.requests]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("loop: {max_iterations: 4, initial: 0}", 4),
        ("loop: {max_iterations: 3, initial: 0, collect: true}", [1, 2, 3]),
        ('loop: {max_iterations: 9, initial: 5, until: "${{ loop.output == 7 }}"}', 7),
        ('loop: {max_iterations: 2, initial: 0, until: "${{ loop.index == 1 }}"}', 2),
        ('for_each: {items: [10, 20]}, loop: {max_iterations: 2, initial: "${{ item }}"}', [12, 22]),
        ('loop: {max_iterations: 2, initial: 0, until: false}, on_error: {recover: "${{ loop.previous }}"}', 2),
    ],
    ids=["count", "collect", "until", "until in the last iteration", "for_each", "recover"],
)
def test_loop_output(project, keys, expected):
    assert project.run(build_workflow(f"{keys}, {INCREMENT}")).outputs == {"result": expected}


def test_binding_that_reads_loop_is_evaluated_in_each_iteration(project):
    task = """with: {round: "${{ loop.index }}"}, loop: {max_iterations: 3, collect: true},
        invoke: {tool: "nika:value", args: {value: "${{ with.round }}"}}"""
    assert project.run(build_workflow(task)).outputs == {"result": [0, 1, 2]}


def test_extract_runs_over_the_final_output(project):
    workflow = build_workflow(
        f"loop: {{max_iterations: 3, initial: 0, collect: true}}, extract: {{sum: add}}, {INCREMENT}"
    )
    assert project.run(workflow.replace("rounds.output", "rounds.sum")).outputs == {"result": 6}


def test_until_that_is_no_boolean_fails(project):
    result = project.run(
        build_workflow(f'loop: {{max_iterations: 2, initial: 0, until: "${{{{ loop.output }}}}"}}, {INCREMENT}')
    )
    assert "`loop.until` must be true or false" in result.error["message"]


def test_inline_workflow_reads_the_callers_scope_unless_it_shadows_it(project):
    result = project.run(
        """
        nika: scopes
        inputs: {prefix: {type: string, default: p}}
        const: {suffix: s}
        tasks:
          outer:
            with: {shared: outer, round: "${{ loop.index }}"}
            for_each: {items: [{cells: [a, b]}]}
            loop: {max_iterations: 2}
            invoke:
              tasks:
                inner:
                  with: {shared: "${{ with.shared }}+inner"}
                  for_each: {items: "${{ item.cells }}"}
                  loop: {max_iterations: 3}
                  invoke:
                    tasks: {unused: {invoke: {tool: "nika:value", args: {value: 0}}}}
                    outputs:
                      text: ${{ inputs.prefix }} ${{ with.shared }} ${{ item }} ${{ with.round }} ${{ loop.index }}
              outputs: {cells: "${{ tasks.inner.output }}", suffix: "${{ const.suffix }}${{ index }}"}
        outputs: {rows: "${{ tasks.outer.output }}"}
        """
    )
    cells = [{"text": "p outer+inner a 1 2"}, {"text": "p outer+inner b 1 2"}]
    assert result.outputs == {"rows": [{"cells": cells, "suffix": "s0"}]}


def test_inline_workflow_is_under_the_callers_filters(project, model):
    task = "fence: {deny_prompt: [secret]}, invoke: {tasks: {ask: {infer: {prompt: a secret}}}}"
    assert project.run(build_workflow(task)).state == "failure"
    assert model.requests == []


def test_budget_of_a_looped_task_covers_all_iterations(project, model):
    result = project.run(
        build_workflow(f"fence: {{budget: {{model_calls: 2}}}}, loop: {{max_iterations: 5}}, {ASK_MODEL}")
    )
    assert result.error["code"] == "NIKA-FENCE-001"
    assert len(model.requests) == 2


def test_budget_inside_an_inline_workflow_is_for_one_iteration(project, model):
    task = "loop: {max_iterations: 3}, invoke: {tasks: {ask: {fence: {budget: {model_calls: 1}}, infer: {prompt: go}}}}"
    assert project.run(build_workflow(task)).state == "success"


def test_each_iteration_has_its_own_retries(project):
    task = """loop: {max_iterations: 3}, retry: {max_attempts: 2, backoff_ms: 0, on_codes: [NIKA-EXEC-001]},
        exec: {shell: "printf x >> out/log; test $(( $(wc -c < out/log) % 2 )) = 0"}"""
    assert project.run(build_workflow(task)).state == "success"
    assert project.read("out/log") == "x" * 6


def test_timeout_covers_the_whole_loop_and_its_handled_failure_is_reused(project, model):
    task = f"loop: {{max_iterations: 9, delay: 1h}}, timeout: 150m, on_error: {{recover: late}}, {ASK_MODEL}"
    assert project.run(build_workflow(task, "run: {clock: virtual}")).outputs == {"result": "late"}
    assert project.resume().outputs == {"result": "late"}
    assert len(model.requests) == 3


def test_resume_does_not_wait_between_replayed_iterations(project, model):
    workflow = build_workflow(f"loop: {{max_iterations: 3, delay: 1h}}, {ASK_MODEL}", "run: {clock: virtual}")
    assert project.run(workflow).duration_ms == 2 * 3_600_000
    assert project.resume().duration_ms == 0


def test_raising_the_limit_continues_after_the_finished_iterations(project, model):
    model.set_answers("a", "b", "done")
    workflow = build_workflow(
        f"""loop: {{max_iterations: 2, until: "${{{{ loop.output == 'done' }}}}"}}, {ASK_MODEL}"""
    )
    assert project.run(workflow).error["code"] == "NIKA-LOOP-001"
    assert project.resume(workflow.replace("max_iterations: 2", "max_iterations: 5")).outputs == {"result": "done"}
    assert list_prompts(model) == ["after null", "after a", "after b"]


def test_resume_repeats_only_the_failed_iteration(project, model):
    model.set_answers("a", Answer("refused", status=400), "b", "c")
    assert project.run(build_workflow(f"loop: {{max_iterations: 3}}, {ASK_MODEL}")).state == "failure"
    assert project.resume().outputs == {"result": "c"}
    assert list_prompts(model) == ["after null", "after a", "after a", "after b"]


@pytest.mark.parametrize(
    ("options", "expected_log"),
    [
        ({"confirm_interrupted": ["rounds@1"]}, "012"),
        ({"skip": ["rounds@1"]}, "012"),
        ({"retry_interrupted": True}, "0112"),
    ],
)
def test_killed_run_continues_in_the_unfinished_iteration(project, options, expected_log):
    task = """loop: {max_iterations: 3}, exec: {env: {I: "${{ loop.index }}"},
        shell: "printf $I >> out/log; test $(cat out/log) != 01 || sleep 60"}"""
    project.write_workflow(build_workflow(task))
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("out/log") == "01")
    assert [wait["task"] for wait in project.resume().waits] == ["rounds@1"]
    assert project.resume(**options).state == "success"
    assert project.read("out/log") == expected_log


def test_each_iteration_asks_its_own_question(project, model):
    assert [question.task for question in project.run(build_workflow(REVIEWED_ROUNDS)).questions] == ["rounds@0/review"]
    second = project.resume(answers={"rounds@0/review": False})
    assert [question.task for question in second.questions] == ["rounds@1/review"]
    assert project.resume(answers={"rounds@1/review": True}).outputs == {"result": {"approved": True}}
    assert list_prompts(model) == ["draft 0", "draft 1"]


def test_looped_question_is_answered_by_iteration(project):
    task = 'loop: {max_iterations: 2, collect: true}, invoke: {tool: "nika:prompt", args: {message: "More?"}}'
    project.run(build_workflow(task))
    project.resume(answers={"rounds@0": True})
    assert project.resume(answers={"rounds@1": False}).outputs == {"result": [True, False]}


def test_each_item_has_its_own_iterations_to_answer(project):
    project.run(build_workflow(f"for_each: {{items: [a, b]}}, {REVIEWED_ROUNDS}"))
    paused = project.resume(answers={"rounds[0]@0/review": True, "rounds[1]@0/review": False})
    assert [question.task for question in paused.questions] == ["rounds[1]@1/review"]


def test_task_that_ran_on_a_looped_approval_needs_a_new_one_to_run_again(project):
    project.run(
        f"""
        nika: approved
        permits: {PERMITS}
        tasks:
          ask:
            loop: {{max_iterations: 2, until: "${{{{ loop.output }}}}"}}
            invoke: {{tool: "nika:prompt", args: {{message: "Send?"}}}}
          send:
            with: {{approved: "${{{{ tasks.ask.output }}}}"}}
            when: ${{{{ with.approved == true }}}}
            exec: {{shell: "printf x >> out/log"}}
        """
    )
    project.resume(answers={"ask@0": True})
    assert [question.task for question in project.resume(from_task="send").questions] == ["ask@0"]
    assert project.resume(answers={"ask@0": True}).state == "success"
    assert project.read("out/log") == "xx"


@pytest.mark.parametrize(
    ("from_task", "expected_prompts"),
    [
        ("rounds", ["a0", "b0", "a1", "b1", "a2", "b2"]),
        ("rounds@2", ["a2", "b2"]),
        ("rounds@1/b", ["b1", "a2", "b2"]),
        ("rounds/b", ["b0", "b1", "b2"]),
    ],
)
def test_from_task_keeps_earlier_iterations(project, model, from_task, expected_prompts):
    task = """loop: {max_iterations: 3}, invoke: {tasks: {a: {infer: {prompt: "a${{ loop.index }}"}},
        b: {after: {a: success}, infer: {prompt: "b${{ loop.index }}"}}}}"""
    project.run(build_workflow(task))
    project.resume(from_task=from_task)
    assert list_prompts(model)[6:] == expected_prompts


def test_address_past_the_last_iteration_is_refused(project):
    with pytest.raises(nika.UsageError, match="`rounds@3` is not an iteration"):
        project.run(build_workflow(f"loop: {{max_iterations: 3}}, {ASK_MODEL}"), skip=["rounds@3"])


def test_changed_file_repeats_only_the_latest_mandatory_check(project, model):
    task = REVIEWED_ROUNDS.replace(
        'draft: {infer: {prompt: "draft ${{ loop.index }}"}}',
        "draft: {fence: {mandatory: true}, exec: {command: [cat, out/source]}}",
    )
    project.write("out/source", "first")
    project.run(build_workflow(task))
    project.resume(answers={"rounds@0/review": False})
    project.write("out/source", "second")
    result = project.resume(answers={"rounds@1/review": True})
    assert result.state == "paused"
    assert [result.tasks[f"rounds@{index}/draft"].output for index in (0, 1)] == ["first", "second"]


def test_failed_round_is_told_to_the_next_and_reused_by_a_resume(project, model):
    model.set_answers(build_tool_call("nika:write", path="./forbidden", content="x"), "fixed")
    task = """
        loop: {max_iterations: 3, until: "${{ loop.output.note == 'fixed' }}", initial: {note: start}},
        invoke: {
          tasks: {fix: {
            on_error: {recover: "${{ error.code }}"},
            agent: {prompt: "${{ loop.previous.note }}", tools: ["nika:write"]}}},
          outputs: {note: "${{ tasks.fix.output }}"}}
    """
    assert project.run(build_workflow(task)).outputs == {"result": {"note": "fixed"}}
    assert get_task_statuses(project.resume())["rounds"] == "cached"
    assert list_prompts(model) == ["start", "NIKA-SEC-004"]


@pytest.mark.parametrize(
    ("task_keys", "agent_keys"),
    [
        ("", "max_turns: 2"),
        ("", "max_tokens_total: 3000"),
        ("fence: {budget: {model_calls: 2}},", ""),
        ("fence: {budget: {tokens: 3000}},", ""),
    ],
    ids=["max_turns", "max_tokens_total", "model_calls", "tokens"],
)
def test_rounds_that_ended_on_a_limit_are_not_repeated_by_a_resume(project, model, task_keys, agent_keys):
    model.set_answers(Answer(calls=[("nika:write", {"path": "./out/a", "content": "x"})], tokens=700))
    task = f"""
        loop: {{max_iterations: 3, initial: {{reason: start}}}},
        invoke: {{
          tasks: {{fix: {{{task_keys} on_error: {{recover: {{reason: "${{{{ error.message }}}}"}}}},
            agent: {{prompt: "${{{{ loop.previous.reason }}}}", tools: ["nika:write"], {agent_keys}}}}}}},
          outputs: {{reason: "${{{{ tasks.fix.output.reason }}}}"}}}}
    """
    first = project.run(build_workflow(task))
    assert [first.tasks[f"rounds@{index}/fix"].spend.model_calls > 0 for index in range(3)] == [True] * 3
    request_count = len(model.requests)
    assert project.resume().outputs == first.outputs
    assert len(model.requests) == request_count


def test_edits_of_later_iterations_make_no_earlier_read_stale(project):
    task = """
        loop: {max_iterations: 3, until: "${{ loop.output.more != true || loop.index == 2 }}"},
        invoke: {outputs: {more: "${{ tasks.ask.output }}"}, tasks: {
          read: {invoke: {tool: "nika:read", args: {path: ./out/text}}},
          append: {with: {text: "${{ tasks.read.output }}"},
            invoke: {tool: "nika:write", args: {path: ./out/text, content: "${{ with.text }}x"}}},
          ask: {after: {append: success}, invoke: {tool: "nika:prompt", args: {message: "More?"}}}}}
    """
    project.write("out/text", "")
    project.run(build_workflow(task))
    results = [project.resume(answers={f"rounds@{index}/ask": True}) for index in range(3)]
    assert results[-1].state == "success"
    assert project.read("out/text") == "xxx"


def test_supervisor_owns_a_task_of_an_inline_workflow(project, model):
    task = """loop: {max_iterations: 2},
        invoke: {tasks: {ask: {invoke: {tool: "nika:prompt", args: {message: m, risk: low}}}}}"""
    supervisor = "{owns: [ask], may: [answer], rules: [{watch: question, do: answer, value: true}]}"
    fence = f"fence: {{supervisors: {{clerk: {supervisor}}}}}"
    assert project.run(build_workflow(task, fence)).state == "success"


def test_retry_of_a_workflow_says_that_it_keeps_finished_tasks(project):
    task = """retry: {max_attempts: 2, backoff_ms: 0, on_codes: [NIKA-EXEC-001]},
        invoke: {tasks: {a: {exec: {shell: "exit 1"}}}}"""
    assert (
        "To run all of them again, use `loop`."
        in project.run_cli("run", project.write_workflow(build_workflow(task))).stderr
    )


def test_stubs_are_by_iteration_or_in_order(project):
    project.write_workflow(build_workflow(f"loop: {{max_iterations: 3, collect: true}}, {ASK_MODEL}"))
    project.write("flow.test.yaml", "models: {rounds: [{say: a}, {say: b}], rounds@1: {say: second}}")
    project.run_cli("test", WORKFLOW_FILE, "--update")
    assert yaml.safe_load(project.read("flow.test.yaml"))["expected"]["outputs"] == {"result": ["a", "second", "b"]}


def test_documented_cursor_recipe_collects_every_page(project):
    page_text = (Path(__file__).parents[2] / "docs/how-to.md").read_text()
    workflow = page_text[page_text.index("nika: all-orders") :].partition("```")[0]
    with RecordingServer() as server:
        server.add_page("/orders?cursor=", '{"items": [1, 2], "next_cursor": "a&b"}', "application/json")
        server.add_page("/orders?cursor=a%26b", '{"items": [3], "next_cursor": null}', "application/json")
        workflow = workflow.replace("https://api.example.com", server.url).replace("api.example.com", "127.0.0.1")
        assert project.run(workflow).outputs == {"orders": [1, 2, 3]}


def test_memory_does_not_grow_with_the_iterations(project):
    def measure_peak_bytes(iteration_count):
        task = f"""loop: {{max_iterations: {iteration_count}}}, retry: {{max_attempts: 2}}, invoke: {{tasks:
            {{a: {{fence: {{budget: {{tool_calls: 1}}}}, invoke: {{tool: "nika:value", args: {{value: 1}}}}}}}}}}"""
        tracemalloc.start()
        try:
            assert project.run(build_workflow(task)).state == "success"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(1)  # loads the modules
    small_bytes, large_bytes = measure_peak_bytes(300), measure_peak_bytes(600)
    assert large_bytes - small_bytes < 60_000  # an iteration that stayed in memory would take over 1,000 bytes


@pytest.mark.parametrize("inner_keys", ["", 'with: {rows: "${{ with.rows }}"}'])
def test_inline_for_each_is_skipped_on_the_null_of_a_skipped_task(project, inner_keys):
    result = project.run(f"""
        nika: optional
        inputs: {{count: {{type: integer, default: 0}}}}
        tasks:
          list: {{when: "${{{{ inputs.count > 0 }}}}", invoke: {{tool: "nika:value", args: {{value: [1]}}}}}}
          outer:
            with: {{rows: "${{{{ tasks.list.output }}}}"}}
            invoke:
              tasks:
                each:
                  {inner_keys}
                  for_each: {{items: "${{{{ with.rows }}}}"}}
                  invoke: {{tool: "nika:uuid"}}
    """)
    assert result.tasks["outer/each"].status == "skipped"
