"""Binary data and JSON that resembles its tag stay distinct in Temporal payloads."""

import json

LOOKALIKE = {"$nika:bytes": "/wA="}


def test_payloads_keep_binary_data_and_its_lookalike_distinct(cluster, project):
    project.write("in/value.json", json.dumps(LOOKALIKE))
    (project.root / "in/data.bin").write_bytes(b"\xff\x00")
    project.write_workflow("""
        nika: payloads
        permits: {tools: ["nika:read", "nika:write"], fs: {read: ["./in/**"], write: ["./out/**"]}}
        tasks:
          text: {invoke: {tool: "nika:read", args: {path: ./in/value.json}}, extract: {value: fromjson}}
          binary: {invoke: {tool: "nika:read", args: {path: ./in/data.bin, binary: true}}}
          save_json:
            with: {value: "${{ tasks.text.value }}"}
            invoke: {tool: "nika:write", args: {path: ./out/json, content: "${{ with.value }}"}}
          save_binary:
            with: {value: "${{ tasks.binary.output }}"}
            invoke: {tool: "nika:write", args: {path: ./out/binary, content: "${{ with.value }}"}}
    """)
    assert cluster.run().returncode == 0
    assert json.loads(project.read("out/json")) == LOOKALIKE
    assert (project.root / "out/binary").read_bytes() == b"\xff\x00"
