"""Tools that keep state, start processes or read documents work on a cluster as they do locally."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

TOOLS_WORKFLOW = f"""
    nika: tools
    permits:
      exec: true
      tools: ["nika:search", "nika:read_table", "nika:read", "nika:remove_file"]
      fs: {{read: ["./in/**"], write: ["./out/**"]}}
    tasks:
      search: {{invoke: {{tool: "nika:search", args: {{query: refund, path: ./in/notes, top_k: 1}}}}}}
      table: {{invoke: {{tool: "nika:read_table", args: {{path: ./in/sales.csv, types: {{amount: number}}}}}}}}
      pdf: {{invoke: {{tool: "nika:read", args: {{path: ./in/report.pdf}}}}}}
      url: {{invoke: {{tool: "nika:url", args: {{url: "https://login.examp1e.com/a", compare_to: [example.com]}}}}}}
      remove: {{invoke: {{tool: "nika:remove_file", args: {{path: ./out/old.txt}}}}}}
      allocate:
        fence: {{resources: {{memory: 32MiB}}}}
        on_error: {{skip: true}}
        exec: {{command: ["{sys.executable}", -c, "import time; x = b'1' * 2**26; time.sleep(60)"]}}
"""
CLASSIFY_WORKFLOW = """
    nika: label
    inputs: {texts: {type: {array: string}, required: true}}
    tasks:
      label:
        invoke:
          tool: "nika:classify"
          args: {inputs: "${{ inputs.texts }}", labels: [billing, delivery], model: openai/m, agreement: 0.95}
"""
LABELS = {
    f"{opening} {subject} number {number}": label
    for number in range(60)
    for opening in ("Please help with", "Something is wrong with")
    for subject, label in {"my invoice": "billing", "my parcel": "delivery"}.items()
}


def test_file_and_process_tools(cluster, project):
    project.write("in/notes/refunds.md", "A refund takes five days.\n")
    project.write("in/notes/parcels.md", "A courier brings each parcel.\n")
    project.write("in/sales.csv", "name,amount\ntea,2.5\n")
    shutil.copy(Path(__file__).parents[1] / "tools/documents/report.pdf", project.root / "in")
    project.write("out/old.txt", "old")

    tasks = project.run(TOOLS_WORKFLOW, temporal=cluster.server.address).tasks

    assert [passage["text"].strip() for passage in tasks["search"].output] == ["A refund takes five days."]
    assert tasks["table"].output == [{"name": "tea", "amount": 2.5}]
    assert "# Annual report\n" in tasks["pdf"].output
    assert tasks["url"].output["registrable_domain"] == "examp1e.com"
    assert not (project.root / "out/old.txt").exists()
    assert "its limit is 32MiB" in tasks["allocate"].error["message"]


def test_classify_with_agreement_saves_calls(cluster, project, model):
    model.script = lambda request: json.dumps(
        {"answer_1": LABELS[request.prompt.rpartition("Input:\n")[2]], "percent_1": 99}
    )

    result = project.run(CLASSIFY_WORKFLOW, inputs={"texts": list(LABELS)}, temporal=cluster.server.address)

    outputs = result.tasks["label"].output
    assert [output["label"] for output in outputs] == list(LABELS.values())
    sources = Counter(output["source"] for output in outputs)
    assert sources["embedded"] > 0
    assert sources["self-reported"] == len(model.requests)
