"""A PDF in `infer.vision`."""

import shutil
from base64 import b64encode
from pathlib import Path

import pytest

import nika

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "tools/documents"
ENCODED = b64encode((SAMPLE_DIRECTORY / "scanned.pdf").read_bytes()).decode()
FILE = {"filename": "document.pdf", "file_data": f"data:application/pdf;base64,{ENCODED}"}


@pytest.fixture(autouse=True)
def sample_files(project):
    shutil.copytree(SAMPLE_DIRECTORY, project.root, dirs_exist_ok=True)


def build_workflow(model, path="scanned.pdf", extra=""):
    return f"""
        nika: see
        model: {model}
        permits: {{fs: {{read: [./{path}]}}}}
        {extra}
        tasks:
          see: {{infer: {{prompt: Read it., max_tokens: 50, vision: [{{source: file, path: ./{path}}}]}}}}
    """


def test_chat_completions_gets_a_file_part(project, model):
    project.run(build_workflow("openai/m"))
    assert model.requests[0].body["messages"][0]["content"][1] == {"type": "file", "file": FILE}


def test_responses_gets_an_input_file(project, model, monkeypatch):
    monkeypatch.setenv("NIKA_OPENAI_BASE_URL", f"{model.url}/v1/responses")
    project.run(build_workflow("openai/m"))
    assert model.requests[0].body["input"][0]["content"][1] == {"type": "input_file", **FILE}


def test_anthropic_gets_a_document_block(project, model):
    project.run(build_workflow("anthropic/m"))
    block = model.requests[0].body["messages"][0]["content"][0]
    assert block == {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ENCODED}}


@pytest.mark.parametrize(
    ("workflow", "expected_message"),
    [
        (build_workflow("ollama/m"), "Ollama takes no PDF"),
        (build_workflow("openai/m", "encrypted.pdf"), "is encrypted"),
        (build_workflow("openai/m", extra="fence: {deny_prompt: [Cover letter]}"), "deny_prompt"),
        (build_workflow("openai/m", extra="secrets: {key: {source: env, key: SAMPLE_KEY}}"), "contains a secret"),
        (build_workflow("openai/m", extra="fence: {budget: {tokens: 60000}}"), "budget"),
    ],
    ids=["provider", "encrypted", "filter", "secret", "budget"],
)
def test_refused_pdf_is_not_sent(project, model, monkeypatch, workflow, expected_message):
    monkeypatch.setenv("SAMPLE_KEY", "Cover letter")
    assert expected_message in project.run(workflow).error["message"]
    assert model.requests == []


def test_cost_ceiling_allows_for_many_pages(project):
    def get_ceiling(path):
        workflow_path = project.write("see.nika", build_workflow("openai/gpt-4.1", path))
        return nika.check(workflow_path, cwd=project.root).cost.ceiling_usd

    assert get_ceiling("scan.pdf") > 10 * get_ceiling("scan.png")


def test_pdf_is_not_portable(project):
    report = nika.check(project.write("see.nika", build_workflow("openai/m")), cwd=project.root, portable=True)
    assert "A PDF in `vision`" in str(report.errors)
