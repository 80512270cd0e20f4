"""Runs the two reference workflows, unedited, on the real Ollama that NIKA_TEST_OLLAMA names.

usage: check-reference.py DIRECTORY

A small model may not finish. It must then end in a typed failure that names the limit, with its dependents cancelled.
"""

import os
import sys
import tempfile
from pathlib import Path

import nika
from nika.trace.reader import verify_trace

EXPECTED_ERROR_PREFIXES = (
    *("NIKA-AGENT-", "NIKA-INFER-002", "NIKA-INFER-004", "NIKA-ANSWER-", "NIKA-SEC-"),
    *("NIKA-BUILTIN-ASSERT-", "NIKA-FENCE-001", "NIKA-TIMEOUT-001"),
)
# A small model can generate for many minutes. At these fictitious prices, one dollar pays for 1,000 tokens.
PRICES = "".join(f"  ollama/{name}: {{input: 0, output: 1000}}\n" for name in ("llama3.2:3b", "qwen2.5:14b"))
INPUTS_BY_WORKFLOW = {"notes-triage": {"goal": "Triage the status notes"}, "verbs-probe": {}}

os.environ["OLLAMA_HOST"] = os.environ["NIKA_TEST_OLLAMA"]
for name, inputs in INPUTS_BY_WORKFLOW.items():
    with tempfile.TemporaryDirectory() as project:
        for notes in ("notes.txt", "notes.md"):
            Path(project, notes).write_text("Tuesday: the backup disk is full.\nWednesday: the login page is slow.\n")
        Path(project, "nika.yaml").write_text(f"nika: reference\nprices:\n{PRICES}")
        result = nika.run(Path(sys.argv[1], f"{name}.nika.yaml").resolve(), inputs=inputs, cwd=project, max_cost_usd=1)
        print(f"{name}: {result.state} after {result.duration_ms / 1000:.0f} s, {result.spend}")
        for task in result.tasks.values():
            print(f"  {task.name}: {task.status} {task.error or task.output or ''}"[:300])
            assert task.status != "failure" or task.error["code"].startswith(EXPECTED_ERROR_PREFIXES)
            assert task.status != "cancelled" or result.tasks[task.blocked_by].status in ("failure", "cancelled")
        assert verify_trace(result.trace).verdict == "clean"
        assert result.state in ("success", "failure")
