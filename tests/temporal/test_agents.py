"""Fallback models, compaction and `on_token` on a real Temporal server."""

from support.model_server import Answer, build_tool_call

WORKFLOW = """
    nika: long
    model: [openai/first, anthropic/second]
    permits: {tools: ["nika:read"], fs: {read: [./notes.txt]}}
    tasks:
      work: {agent: {prompt: go, tools: ["nika:read"], context_tokens: 4000}}
"""


def test_agent_falls_back_compacts_and_delivers_its_answer(project, model, cluster):
    project.write("notes.txt", "a row of the ledger\n" * 300)
    model.set_answers(
        Answer("no such model", status=404), *[build_tool_call("nika:read", path="notes.txt")] * 3, "done"
    )
    chunks = []
    result = project.run(WORKFLOW, temporal=cluster.server.address, on_token=chunks.append)
    assert result.tasks["work"].output == "done"
    assert [request.model for request in model.requests] == ["first", *["second"] * 4]
    assert project.read_frames("agent_compacted")
    assert [(chunk.task, chunk.text) for chunk in chunks] == [("work", "done")]
