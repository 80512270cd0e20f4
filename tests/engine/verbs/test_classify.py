"""`infer.classify` on each kind of model."""

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE

WORKFLOW = """
    nika: sort
    inputs:
      model: {type: string, default: decision/tev1}
      options: {type: {map: string}, default: {receipt: confirms a payment, invoice: asks for a payment}}
    tasks:
      kind:
        infer:
          model: ${{ inputs.model }}
          prompt: Please pay 40 euros.
          classify: {options: "${{ inputs.options }}"}
    outputs: {kind: "${{ tasks.kind.output }}"}
"""
WORKFLOW_WITH_MINIMUM = WORKFLOW.replace('options }}"}', 'options }}", min_confidence: 0.7}')
ANSWER = {"choice": "invoice", "probabilities": {"invoice": 0.8, "receipt": 0.1, "none": 0.09}, "confidence": 0.7}


def set_scores(model, **changes):
    model.set_answers(Answer(scores={"classify": {"type": "choice", **ANSWER, **changes}}))


@pytest.mark.parametrize("name", ["decision/tev1", "typesafe/jev-1.14.0"])
def test_decision_model_reports_its_numbers_unchanged(project, model, monkeypatch, name):
    monkeypatch.setenv("NIKA_TYPESAFE_BASE_URL", f"{model.url}/v1/systemone")
    set_scores(model)
    assert project.run(WORKFLOW_WITH_MINIMUM, inputs={"model": name}).outputs["kind"] == ANSWER
    assert list(model.requests[0].body["questions"]["classify"]["criteria"]) == ["invoice", "receipt", "none"]
    assert project.resume().outputs["kind"] == ANSWER
    assert len(model.requests) == 1


def test_chat_model_gets_the_criteria_and_reports_only_a_choice(project, model):
    model.set_answers('{"choice": "bill"}', '{"choice": "none"}')
    result = project.run(WORKFLOW, inputs={"model": "openai/m"})
    assert result.outputs["kind"] == {"choice": "none", "probabilities": None, "confidence": None}
    assert "invoice: asks for a payment" in model.requests[0].prompt


@pytest.mark.parametrize(("name", "confidence"), [("mock/decision", 1), ("mock/echo", None)])
def test_mock_chooses_the_first_key(project, name, confidence):
    output = project.run(WORKFLOW, inputs={"model": name}).outputs["kind"]
    assert (output["choice"], output["confidence"]) == ("invoice", confidence)


@pytest.mark.parametrize("changes", [{"choice": "bill"}, {"probabilities": {"invoice": 1}}, {"confidence": 1.5}])
def test_answer_outside_the_options_fails(project, model, changes):
    set_scores(model, **changes)
    assert project.run(WORKFLOW).tasks["kind"].error["code"] == "NIKA-INFER-002"


@pytest.mark.parametrize("confidence", [0.69, None])
def test_answer_below_the_minimum_confidence_is_only_in_the_error(project, model, confidence):
    set_scores(model, confidence=confidence)
    error = project.run(WORKFLOW_WITH_MINIMUM).tasks["kind"].error
    assert error["code"] == "NIKA-INFER-007"
    assert error["details"] == {"classification": {**ANSWER, "confidence": confidence}, "min_confidence": 0.7}


@pytest.mark.parametrize("options", [{}, {"none": "x"}, {"Invoice": "x"}, {"invoice": ""}])
def test_invalid_rendered_options_fail_before_any_call(project, model, options):
    assert project.run(WORKFLOW, inputs={"options": options}).tasks["kind"].error["code"] == "NIKA-INFER-008"
    assert model.requests == []


def test_rendered_decision_model_is_not_asked_for_text(project, model):
    result = project.run(WORKFLOW.replace("classify:", "# classify:"))
    assert result.tasks["kind"].error["code"] == "NIKA-INFER-008"
    assert model.requests == []


def test_case_stubs_the_choice_of_a_decision_model(project):
    project.write_workflow(WORKFLOW.replace("kind.output", "kind.output.choice"))
    project.write("flow.test.yaml", "models: {kind: {say: receipt}}")
    project.run_cli("test", WORKFLOW_FILE, "--update")
    assert "kind: receipt" in project.read("flow.test.yaml")


def test_chat_model_takes_over_from_a_decision_model_that_is_not_served(project, model):
    model.set_answers(Answer("model not found", status=404), '{"choice": "invoice"}')
    result = project.run(WORKFLOW.replace("${{ inputs.model }}", "[decision/tev1, openai/m]"))
    assert result.outputs["kind"]["choice"] == "invoice"
    assert [request.path for request in model.requests] == ["/v1/systemone", "/v1/chat/completions"]
