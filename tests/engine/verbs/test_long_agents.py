"""The result cap, compaction, the limits of one turn, and corrective turns."""

import json
from itertools import pairwise

import pytest
from support.model_server import Answer, build_tool_call

from nika.catalog.capabilities import get_output_limit

OVERFLOW = Answer("This model's maximum context length is exceeded", status=400)
LIST_SCHEMA = "schema: {type: object, required: [findings], properties: {findings: {type: array}}}"


def build_workflow(settings="", tools='["nika:read"]', model="openai/m", top=""):
    return f"""
        nika: long
        model: {model}
        permits: {{tools: ["nika:read"], fs: {{read: [./notes.txt]}}}}
        {top}
        tasks:
          work: {{agent: {{system: Be exact., prompt: Audit the ledger., tools: {tools}, {settings}}}}}
    """


def script_reader(model, turn_count, text="", max_request_length=None):
    """Read the notes `turn_count` times, then answer. Return the list of the turns that were accepted."""
    turns = []

    def respond(request):
        if max_request_length and len(request.text) > max_request_length:
            return OVERFLOW
        if not request.tools:
            return "The ledger balances so far."
        turns.append(request)
        return "done" if len(turns) > turn_count else Answer(text, [("nika:read", {"path": "notes.txt"})])

    model.script = respond
    return turns


@pytest.fixture(autouse=True)
def notes(project):
    project.write("notes.txt", "".join(f"row {number} of the ledger\n" for number in range(200)))


@pytest.mark.parametrize("max_characters", [1, 50, 300, 2000])
def test_result_is_capped_and_the_trace_keeps_all_of_it(project, model, max_characters):
    script_reader(model, 1)
    project.run(build_workflow(f"max_result_characters: {max_characters}"))
    assert len(model.requests[1].tool_results[0]) <= max_characters
    assert b"row 120 of the ledger" in project.read_stored_bytes()


def test_capped_result_says_how_to_get_the_rest(project, model):
    script_reader(model, 1)
    project.run(build_workflow("max_result_characters: 1000"))
    result = model.requests[1].tool_results[0]
    assert result.startswith("row 0 ")
    assert result.endswith("row 199 of the ledger\n")
    assert "`offset` and `limit`" in result


def test_cap_never_cuts_a_secret_in_two(project, model, monkeypatch):
    monkeypatch.setenv("TOKEN", "sk-" + "q7Zx" * 30)
    project.write("notes.txt", ("sk-" + "q7Zx" * 30) * 500)
    script_reader(model, 1)
    project.run(build_workflow("max_result_characters: 1000", top="secrets: {token: {source: env, key: TOKEN}}"))
    assert "q7Zx" not in model.requests[1].text


def test_old_results_are_removed_in_batches(project, model):
    turns = script_reader(model, 40)
    assert project.run(build_workflow("max_turns: 41, context_tokens: 14000")).state == "success"
    assert max(len(turn.text) for turn in turns) // 4 <= 14000
    histories = [turn.body["messages"] for turn in turns]
    assert sum(after[: len(before)] == before for before, after in pairwise(histories)) >= 32
    assert [message["content"] for message in histories[-1][:2]] == ["Be exact.", "Audit the ledger."]
    assert all("row 199" in turn.tool_results[-1] for turn in turns[1:])


def test_summary_is_the_last_resort_and_is_budgeted(project, model):
    turns = script_reader(model, 12, text="I checked another page of the ledger. " * 60)
    result = project.run(build_workflow("max_turns: 30, context_tokens: 6000"))
    assert "The ledger balances so far." in turns[-1].text
    assert "Audit the ledger." in turns[-1].text
    assert (result.spend.model_calls, result.spend.tokens) == (len(model.requests), model.billed_tokens)


def test_summary_is_not_streamed_as_an_answer(project, model):
    turns, chunks = script_reader(model, 12, text="I checked another page of the ledger. " * 60), []
    project.run(build_workflow("max_turns: 30, context_tokens: 6000"), on_token=chunks.append)
    assert "balances" in turns[-1].text
    assert "balances" not in "".join(chunk.text for chunk in chunks)


@pytest.mark.parametrize("new_limit", ["", "context_tokens: 3000"])
def test_resume_with_another_limit_repeats_no_call(project, model, new_limit):
    turns = script_reader(model, 14, text="I checked another page of the ledger. " * 60)
    first = project.run(build_workflow("max_turns: 12, context_tokens: 6000"))
    assert any(frame.get("has_summary") for frame in project.read_frames("agent_compacted"))
    assert first.error["code"] == "NIKA-AGENT-001"
    assert project.resume(build_workflow(f"max_turns: 40, {new_limit}")).state == "success"
    assert len(turns) == 15


def test_refused_history_is_compacted_also_after_a_resume(project, model):
    turns = script_reader(model, 20, max_request_length=25_000)
    assert project.run(build_workflow("max_turns: 12")).error["code"] == "NIKA-AGENT-001"
    assert project.resume(build_workflow("max_turns: 40")).state == "success"
    assert len(turns) == 21
    assert len(model.requests) <= 25


def test_single_result_larger_than_the_window_is_truncated(project, model):
    project.write("notes.txt", "a row of the ledger\n" * 1400)
    script_reader(model, 1, max_request_length=6000)
    assert project.run(build_workflow()).state == "success"


def test_task_larger_than_the_window_fails_at_once(project, model):
    model.set_answers(OVERFLOW)
    assert project.run(build_workflow()).error["code"] == "NIKA-INFER-001"
    assert len(model.requests) == 1


def test_raising_max_tokens_continues_the_agent(project, model):
    model.set_answers(build_tool_call("nika:read", path="notes.txt"), "long " * 100)
    assert project.run(build_workflow("max_tokens: 50")).error["code"] == "NIKA-ANSWER-001"
    assert project.resume(build_workflow("max_tokens: 500")).state == "success"
    assert [request.max_tokens for request in model.requests] == [50, 50, 500]


def test_turn_limit_defaults_to_what_the_model_and_the_budget_allow(project, model):
    project.run(build_workflow("max_tokens_total: 30000", model="anthropic/claude-sonnet-5-5"))
    assert 25_000 < model.requests[0].max_tokens < 30_000


def test_turn_without_a_budget_may_use_the_whole_output_limit(project, model):
    project.run(build_workflow(model="anthropic/claude-sonnet-5-5"))
    assert model.requests[0].max_tokens == get_output_limit("anthropic/claude-sonnet-5-5")


def test_thinking_reaches_the_provider(project, model):
    project.run(build_workflow("thinking: {enabled: true}", model="ollama/m"))
    assert model.requests[0].body["think"] is True


def test_dropped_option_is_reported_once(project, model):
    model.script = lambda request: (
        Answer("temperature is not supported", status=400)
        if "temperature" in request.body
        else "done"
        if request.tool_results
        else build_tool_call("nika:read", path="notes.txt")
    )
    project.write_workflow(build_workflow("temperature: 0.2"))
    assert project.run_cli("run", "flow.nika.yaml").stderr.count("`temperature`") == 1
    assert "`temperature`" in project.run_cli("trace", "show").stdout


def test_empty_turn_is_corrected(project, model):
    model.set_answers("", "done")
    assert project.run(build_workflow()).tasks["work"].output == "done"
    assert "nika_read" in model.requests[1].prompt


def test_copy_of_the_empty_turn_placeholder_is_not_an_answer(project, model):
    model.set_answers("", "(no answer)", "done")
    assert project.run(build_workflow()).tasks["work"].output == "done"


def test_third_empty_turn_fails_and_a_resume_asks_again(project, model):
    model.set_answers("", "", "", "done")
    assert project.run(build_workflow()).error["code"] == "NIKA-INFER-004"
    assert project.resume().state == "success"
    assert model.requests[3].body == model.requests[0].body


def test_text_does_not_end_an_agent_that_has_done(project, model):
    model.set_answers("I will start now.", build_tool_call("nika:done", result="finished"))
    assert project.run(build_workflow(tools='["nika:done"]')).tasks["work"].output == "finished"
    assert project.resume().tasks["work"].cached


def test_model_that_only_writes_text_fails_after_three_turns(project, model):
    model.set_answers("I will start now.")
    error = project.run(build_workflow("max_turns: 200", '["nika:done"]')).error
    assert (error["code"], len(model.requests)) == ("NIKA-AGENT-001", 3)


READ_NOTES = build_tool_call("nika:read", path="notes.txt")
INVALID_DONE = build_tool_call("nika:done", result="I read the notes")


@pytest.mark.parametrize(
    "turns",
    [["All is well."] * 2, [READ_NOTES, "", ""], [INVALID_DONE, READ_NOTES, "All is well."], [INVALID_DONE] * 3],
)
def test_answer_that_is_not_delivered_is_requested_under_its_schema(project, model, turns):
    model.set_answers(*turns, '{"findings": ["a"]}')
    result = project.run(build_workflow(LIST_SCHEMA, '["nika:read", "nika:done"]'))
    assert result.tasks["work"].output == {"findings": ["a"]}
    assert [bool(request.tools) for request in model.requests] == [True] * len(turns) + [False]
    assert project.resume().tasks["work"].cached


def test_empty_turns_before_any_tool_result_are_not_forced_into_an_answer(project, model):
    model.set_answers("")
    assert project.run(build_workflow(LIST_SCHEMA, '["nika:read", "nika:done"]')).error["code"] == "NIKA-INFER-004"
    assert all(request.tools for request in model.requests)


def test_tool_description_lists_the_permitted_paths(project, model):
    project.run(build_workflow())
    assert model.requests[0].body["tools"][0]["function"]["description"].endswith("only these paths: `./notes.txt`.")


def test_permitted_path_that_a_filter_denies_is_not_listed(project, model):
    assert project.run(build_workflow(top="fence: {deny_prompt: ['notes[.]txt']}")).state == "success"
    assert "notes.txt" not in json.dumps(model.requests[0].body)


@pytest.mark.parametrize(("tool", "argument"), [("nika:write", "keep_on_failure"), ("nika:fetch", "connection")])
def test_model_is_not_offered_an_argument_that_it_may_not_set(project, model, tool, argument):
    project.run(f"""
        nika: offer
        model: openai/m
        permits: {{tools: ["{tool}"]}}
        tasks: {{work: {{agent: {{prompt: Work., tools: ["{tool}"]}}}}}}
    """)
    assert argument not in model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]


@pytest.mark.parametrize("args", [{"findings": ["a"]}, {"result": ["a"]}, {"result": json.dumps(["a"])}])
def test_answer_in_the_wrong_wrapper_is_recovered(project, model, args):
    model.set_answers(build_tool_call("nika:done", **args))
    assert project.run(build_workflow(LIST_SCHEMA, '["nika:done"]')).tasks["work"].output == {"findings": ["a"]}


@pytest.mark.parametrize("args", [{}, {"path": "notes.txt"}, {"result": "I could not do it"}])
def test_other_data_is_not_taken_for_the_answer(project, model, args):
    model.set_answers(build_tool_call("nika:done", **args))
    assert (
        project.run(build_workflow(f"max_turns: 2, {LIST_SCHEMA}", '["nika:done"]')).error["code"] == "NIKA-INFER-002"
    )


@pytest.mark.parametrize("provider", ["openai/m", "anthropic/m"])
def test_image_in_a_tool_result_reaches_the_model_as_an_image(project, model, provider):
    (project.root / "notes.txt").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(30))
    model.set_answers(build_tool_call("nika:read", path="notes.txt", binary=True), "done")
    assert project.run(build_workflow(model=provider)).state == "success"
    assert '"type": "image' in model.requests[1].text
