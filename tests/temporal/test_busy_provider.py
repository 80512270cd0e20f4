"""A worker retries a busy provider itself, against a real Temporal server."""

from support.model_server import Answer

WORKFLOW = """
    nika: busy
    model: openai/m
    tasks: {each: {for_each: {items: [a, b]}, infer: {prompt: "${{ item }}"}}}
"""


def test_worker_retries_a_refused_call_within_the_shared_limits(project, model, cluster):
    project.write("nika.yaml", "nika: p\nlimits: {openai: {concurrency: 1}}")
    model.set_answers(Answer(status=429), "ok")
    result = project.run(WORKFLOW, temporal=cluster.server.address)
    assert result.tasks["each"].output == ["ok", "ok"]
    assert (len(model.requests), result.spend.model_calls) == (3, 2)
