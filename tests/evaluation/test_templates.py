"""The `judge` and `triage-eval` templates."""

from support.evaluations import PARITY, build_cases, evaluate
from support.project import WORKFLOW_FILE

from nika.starters import copy_starter, load_starter


def test_judge_scores_by_its_verdict(project, model):
    project.write_workflow(PARITY)
    project.write("nika.yaml", "decision_model: openai/judge")
    copy_starter(load_starter("judge"), project.root / "judge.nika")

    def respond(request):
        if request.model != "judge":
            return "It is an even number."
        return f'{{"answer_1": "{"no" if "odd" in request.prompt else "yes"}", "percent_1": 95}}'

    model.script = respond
    cases = evaluate(project, build_cases(2), scorer="judge.nika").results[0].cases
    assert [(case.score, case.scorer_outputs["verdict"]) for case in cases] == [(1, "pass"), (0, "reject")]


def test_triage_is_evaluated_without_a_key_or_a_write(project, model):
    paths = copy_starter(load_starter("triage-eval"), project.root / WORKFLOW_FILE)
    assert evaluate(project, "cases.csv", min_score=0.8).passed
    assert model.requests == []
    assert {path for path in project.root.iterdir() if path.name != ".nika"} == set(paths)
