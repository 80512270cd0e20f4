"""The JSON API for stored evaluations."""

from support.evaluations import PARITY, answer_parity, build_cases, evaluate
from support.nika_server import get_error
from support.project import WORKFLOW_FILE


def test_evaluations_are_listed_and_read(project, model, server):
    project.write_workflow(PARITY)
    model.script = answer_parity
    first = evaluate(project, build_cases(6))
    second = evaluate(project, build_cases(6), models=["openai/good", "openai/bad"], baseline="last")
    path = f"evaluations/{second.id}"

    listing = server.get("evaluations", file=f"./{WORKFLOW_FILE}")
    assert [evaluation["id"] for evaluation in listing["evaluations"]] == [second.id, first.id]
    assert server.get("evaluations", file="other.nika")["total"] == 0
    assert [result["score"] for result in server.get(path)["results"]] == [1, 0.5]
    failed = server.get(f"{path}/cases", result=1, failed="true", offset=1, limit=1)
    assert ([case["index"] for case in failed["cases"]], failed["total"]) == ([3], 3)
    assert server.get(f"{path}/changes", result=1)["changes"][0]["baseline_outputs"] == {"parity": "odd"}
    assert get_error(server.http.get(f"{path}/cases?result=2")) == (404, "NIKA-USAGE-002")
    assert get_error(server.http.get("evaluations/last")) == (404, "NIKA-USAGE-002")
