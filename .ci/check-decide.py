"""Checks that nika:decide reproduces the specification's receipts, byte for byte.

usage: check-decide.py DIRECTORY, which holds one *.bundle.json, and a *.receipt.golden.json for each *.snapshot.json
"""

import json
import sys
import tempfile
from pathlib import Path

import nika

WORKFLOW = """
nika: receipts
inputs:
  bundle: {type: {object: {}, additional: true}, required: true}
  evidence: {type: {object: {}, additional: true}, required: true}
tasks:
  decide:
    invoke: {tool: "nika:decide", args: {bundle: "${{ inputs.bundle }}", evidence: "${{ inputs.evidence }}"}}
outputs: {receipt: "${{ tasks.decide.output }}"}
"""


def main(directory: Path) -> int:
    (bundle,) = directory.glob("*.bundle.json")
    snapshots, failure_count = sorted(directory.glob("*.snapshot.json")), 0
    with tempfile.TemporaryDirectory() as project:
        Path(project, "receipts.nika").write_text(WORKFLOW)
        for snapshot in snapshots:
            inputs = {"bundle": json.loads(bundle.read_bytes()), "evidence": json.loads(snapshot.read_bytes())}
            receipt = nika.run("receipts.nika", inputs=inputs, cwd=project).outputs["receipt"]
            actual = json.dumps(receipt, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
            expected = snapshot.with_name(snapshot.name.replace(".snapshot.", ".receipt.golden.")).read_bytes().strip()
            if actual != expected:
                print(f"FAIL {snapshot.name}: {actual.decode()}")
                failure_count += 1
    print(f"decide: {len(snapshots) - failure_count} of {len(snapshots)}")
    return 1 if failure_count or not snapshots else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
