import json

import pytest

from nika.cli.main import main

FLOW = r"""
nika: release
model: openai/paid
permits: {fs: {read: [notes.md]}, tools: ["nika:read"], exec: [git]}
tasks:
  tidy:
    after: {end: unwind}
    exec: {command: [git, gc]}
  end:
    with: {text: "${{ tasks.gather.output }}"}
    when: ${{ with.text != "<b>\\|#`" }}
    for_each: {items: [en, fr]}
    retry: {max_attempts: 2}
    on_error: {recover: "${{ tasks.gather.output }}"}
    infer: {prompt: "${{ item }}", max_tokens: 10}
  gather:
    timeout: 1m
    invoke: {tool: "nika:read", args: {path: notes.md}}
    extract: {size: length}
"""


@pytest.fixture
def render_graph(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nika.yaml").write_text("prices: {openai/paid: {input: 1, output: 1}}")

    def render(form, text=FLOW, status=0):
        (tmp_path / "flow.yaml").write_text(text)
        assert main(["inspect", "flow.yaml", "--format", form]) == status
        return capsys.readouterr()

    return render


def test_json_is_the_graph_document(render_graph):
    graph = json.loads(render_graph("json").out)
    gather, end, tidy = graph["nodes"]
    assert graph["graph_format"] == 3
    assert graph["workflow"] == "release"
    assert gather == {
        "id": "gather",
        "kind": "task",
        "verb": "invoke",
        "tool": "nika:read",
        "when": None,
        "fan_out": None,
        "permits": ["fs.read:notes.md", "tool:nika:read"],
        "cost_interval": None,
        "timeout_ms": 60_000,
        "outputs": ["size"],
    }
    assert end["fan_out"] == {"kind": "list", "count": 2}
    assert end["model"] == "openai/paid"
    assert end["cost_interval"][1] >= 2 * 2 * 10 / 1e6
    assert (tidy["kind"], tidy["timeout_ms"], tidy["permits"]) == ("finally", 30_000, ["exec: git"])
    assert graph["edges"] == [
        {"from": "gather", "to": "end", "kind": "value", "binding": "text"},
        {"from": "gather", "to": "end", "kind": "recovery"},
        {"from": "end", "to": "tidy", "kind": "finally"},
    ]


def test_ascii_shows_the_waves(render_graph):
    assert render_graph("ascii").out.splitlines() == [
        "release",
        "",
        "wave 1",
        "  gather  invoke nika:read",
        "",
        "wave 2",
        "  end     infer openai/paid",
        "            <- gather (with.text)",
        "            <- gather (recover)",
        r'            when with.text != "<b>\\|#`"',
        "            for each of 2 items",
        "            up to 2 attempts",
        "            on error, recover",
        "",
        "cleanup",
        "  tidy    exec git",
        "            <- end (unwind)",
    ]


def test_mermaid_escapes_workflow_text(render_graph):
    out = render_graph("mermaid").out
    assert 'n1["end<br/>infer openai/paid<br/>when with.text != #34;#60;b#62;#92;#92;#124;#35;#96;#34;<br/>' in out
    assert 'n0 -->|"text"| n1' in out
    assert 'n1 -.->|"unwind"| n2' in out


def test_dot_escapes_workflow_text(render_graph):
    out = render_graph("dot").out
    assert r"when with.text != \"<b>\\\\|#`\"\n" in out
    assert '"gather" -> "end" [label="  text  "];' in out


def test_refused_file_has_no_graph(render_graph):
    captured = render_graph("json", FLOW.replace("with.text", "with.txet"), status=2)
    assert captured.out == ""
    assert "NIKA-VAR-001" in captured.err
