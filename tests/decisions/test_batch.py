"""`nika:classify` over a list of inputs, with the real encoder and a scripted chat model."""

import itertools
import json
import threading
from collections import Counter

import pytest
from support.evaluations import evaluate
from support.model_server import Answer

SUBJECTS = {
    "billing": ["my invoice", "the refund", "this charge", "my card payment", "the monthly fee", "your receipt"],
    "delivery": ["my parcel", "the courier", "this shipment", "the tracking link", "my package", "the postage"],
    "login": ["my password", "the sign-in page", "my username", "the login code", "two-factor login", "my passkey"],
}
FRAMES = ["I have a problem with {}", "Please help with {}", "Something is wrong with {}", "Who can check {}?"]
ENDINGS = ["", " today", " again", " since Monday", " urgently", " thanks"]
LABELS = {
    frame.format(subject) + ending: label
    for ending, frame, (label, subjects) in itertools.product(ENDINGS, FRAMES, SUBJECTS.items())
    for subject in subjects
}
TEXTS = list(LABELS)
WORKFLOW = """
    nika: label
    inputs: {texts: {type: {array: string}, required: true}}
    permits: {}
    tasks:
      label:
        OPTIONS
        invoke:
          tool: "nika:classify"
          args: {inputs: "${{ inputs.texts }}", labels: [billing, delivery, login], model: openai/m, ARGUMENTS}
    outputs: {results: "${{ tasks.label.output }}"}
"""


def build_workflow(arguments="agreement: 0.95", options=""):
    return WORKFLOW.replace("ARGUMENTS", arguments).replace("OPTIONS", options)


def get_input(request):
    return request.prompt.rpartition("Input:\n")[2]


def answer_label(request, labels=LABELS):
    return json.dumps({"answer_1": labels[get_input(request)], "percent_1": 99})


def get_labels(result):
    return [output["label"] for output in result.outputs["results"]]


def count_repeated_requests(model):
    return sum(count - 1 for count in Counter(map(get_input, model.requests)).values())


@pytest.fixture(autouse=True)
def script_chat_model(model):
    model.script = answer_label


def test_each_input_gets_its_result_and_repeated_text_one_request(project, model):
    texts = [TEXTS[0], TEXTS[7], TEXTS[0], TEXTS[13]]
    result = project.run(build_workflow("question: Which team?"), inputs={"texts": texts})
    assert get_labels(result) == ["billing", "delivery", "billing", "login"]
    assert len(model.requests) == 3


def test_empty_list_gives_empty_list(project):
    assert project.run(build_workflow(), inputs={"texts": []}).outputs == {"results": []}


def test_encoder_answers_most_of_a_learnable_batch(project, model):
    project.write("nika.yaml", "nika: scratch\nprices: {openai/m: {input: 10, output: 10}}\n")
    result = project.run(build_workflow(), inputs={"texts": TEXTS})
    sources = Counter(output["source"] for output in result.outputs["results"])
    assert sum(label == LABELS[text] for text, label in zip(TEXTS, get_labels(result), strict=True)) >= 0.95 * len(
        TEXTS
    )
    assert sources["embedded"] > len(TEXTS) / 2
    assert sources["self-reported"] == len(model.requests)
    report = project.read_frames("task_logged")[-1]["message"]
    assert f"saving {sources['embedded']} calls and about $" in report


def test_small_batch_goes_to_the_chat_model(project, model):
    project.run(build_workflow(), inputs={"texts": TEXTS[:40]})
    assert len(model.requests) == 40


def test_next_batch_starts_from_stored_answers(project, model):
    project.run(build_workflow(), inputs={"texts": TEXTS[:90]})
    result = project.run(build_workflow(), inputs={"texts": TEXTS})
    assert count_repeated_requests(model) == 0
    assert get_labels(result)[:90] == [LABELS[text] for text in TEXTS[:90]]
    assert len(model.requests) < len(TEXTS) / 2


def test_stored_answers_belong_to_one_question(project, model):
    project.run(build_workflow(), inputs={"texts": TEXTS[:5]})
    project.run(build_workflow("agreement: 0.95, question: Who is next?"), inputs={"texts": TEXTS[:5]})
    assert len(model.requests) == 10


def test_resume_of_finished_batch_ignores_the_changed_store(project, model):
    first = project.run(build_workflow(), inputs={"texts": TEXTS})
    request_count = len(model.requests)
    assert project.resume().outputs == first.outputs
    assert len(model.requests) == request_count


def test_resume_after_kill_repeats_only_the_call_in_flight(project, model):
    never = threading.Event()
    model.script = lambda request: (
        Answer(hold=never) if request is (model.requests[40:41] or [None])[0] else answer_label(request)
    )
    workflow = project.write_workflow(build_workflow())

    def is_round_waiting():
        traces = list((project.root / ".nika/traces").glob("*.ndjson"))
        return len(model.requests) == 64 and traces[0].read_text().count("model_replied") == 63

    project.crash("run", workflow, "--var", f"texts={json.dumps(TEXTS)}", when=is_round_waiting)
    assert project.resume().state == "success"
    assert count_repeated_requests(model) == 1


@pytest.mark.parametrize("arguments", ["agreement: 0.95", "question: Which team?"])
def test_retry_asks_only_about_the_failed_text(project, model, arguments):
    replies = iter(["not JSON"])
    model.script = lambda request: (get_input(request) == TEXTS[3] and next(replies, None)) or answer_label(request)
    workflow = build_workflow(arguments, "retry: {max_attempts: 2, backoff_ms: 1}")
    assert project.run(workflow, inputs={"texts": TEXTS[:10]}).state == "success"
    assert len(model.requests) == 11


def test_failure_names_the_input_and_resume_asks_about_it_alone(project, model):
    model.script = lambda request: "not JSON" if get_input(request) == TEXTS[3] else answer_label(request)
    failed = project.run(build_workflow(), inputs={"texts": TEXTS[:10]})
    model.script = answer_label
    assert "`inputs[3]`" in failed.tasks["label"].error["message"]
    assert project.resume().state == "success"
    assert len(model.requests) == 11


def test_budget_bounds_the_calls(project, model):
    result = project.run(build_workflow(options="fence: {budget: {model_calls: 7}}"), inputs={"texts": TEXTS})
    assert result.state == "failure"
    assert len(model.requests) == 7


def test_batch_runs_inside_a_fan_out_and_a_loop(project, model):
    options = "for_each: {items: [1, 2]}\n        loop: {max_iterations: 2}"
    first = project.run(build_workflow("question: Which team?", options), inputs={"texts": TEXTS[:3]})
    assert project.resume().outputs == first.outputs
    assert len(model.requests) == 12


def test_ceiling_assumes_that_the_chat_model_answers_everything(project):
    project.write("nika.yaml", "nika: scratch\nprices: {openai/m: {input: 10, output: 10}}\n")

    def get_ceiling(count):
        workflow = build_workflow().replace('"${{ inputs.texts }}"', json.dumps([f"text {n}" for n in range(count)]))
        return json.loads(project.run_cli("check", "--json", project.write_workflow(workflow)).stdout)["cost"][
            "ceiling_usd"
        ]

    assert get_ceiling(8) == pytest.approx(4 * get_ceiling(2))


@pytest.mark.parametrize(
    "arguments, expected",
    [("input: text", "either `input`, or `inputs`"), ("agreement: 0.9, examples: [a]", "not `examples`")],
)
def test_conflicting_arguments_are_refused(project, arguments, expected):
    assert expected in project.run_cli("check", project.write_workflow(build_workflow(arguments))).stdout


def test_store_holds_no_text(project):
    project.run(build_workflow(), inputs={"texts": TEXTS[:3]})
    stored = b"".join(path.read_bytes() for path in (project.root / ".nika/decisions").iterdir())
    assert b"self-reported" in stored
    assert TEXTS[0].encode() not in stored


def test_resume_after_timeout_repeats_only_the_call_in_flight(project, model):
    never = threading.Event()
    model.script = lambda request: Answer(hold=never) if get_input(request) == TEXTS[3] else answer_label(request)
    failed = project.run(build_workflow(options="timeout: 3s"), inputs={"texts": TEXTS[:10]})
    model.script = answer_label
    assert failed.tasks["label"].error["code"] == "NIKA-TIMEOUT-001"
    assert project.resume().state == "success"
    assert count_repeated_requests(model) == 1


def test_fallback_model_answers_a_batch_that_the_first_cannot_start(project, model):
    model.script = lambda request: Answer(status=404) if request.model == "m" else answer_label(request)
    workflow = build_workflow().replace("model: openai/m", "model: [openai/m, openai/second]")
    assert get_labels(project.run(workflow, inputs={"texts": TEXTS[:10]})) == [LABELS[text] for text in TEXTS[:10]]


def test_cascade_replays_from_the_recording_of_an_evaluation(project, model):
    project.write_workflow(
        build_workflow().replace('output }}"}', 'output }}", size: "${{ size(tasks.label.output) }}"}')
    )
    cases = [{"texts": TEXTS, "expected.size": len(TEXTS)}]
    recorded = evaluate(project, cases, record="recordings").results[0].cases[0]
    model.requests.clear()
    replayed = evaluate(project, cases, replay="recordings").results[0].cases[0]
    assert (replayed.score, replayed.outputs) == (1, recorded.outputs)
    assert model.requests == []
