"""docs/python.md: every example runs, and a type checker sees the real types."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import nika

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/python.md").read_text()
EXAMPLES = re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL)
WORKFLOWS = dict(re.findall(r"(?ms)^```yaml\n# (\S+)\n(.*?)^```", MANUAL))
# Under --strict, an ignore that silences nothing is an error, so each one proves that the type error is detected.
TYPE_ASSERTIONS = """
from typing import assert_type

import nika

@nika.tool(idempotent=True)
def double(number: int) -> int:
    return 2 * number

async def main() -> None:
    options: nika.Options = {"inputs": {"n": 1}, "tools": {"app": [double]}}
    result = await nika.arun("a.nika.yaml", **options)
    assert_type(result, nika.Result)
    assert_type(result.spend.cost_usd, float)
    assert_type(result.tasks["a"].attempts, int)
    assert_type(result.questions, list[nika.Question])
    assert_type(nika.check("a.nika.yaml").errors[0].span.line, int)
    assert_type(nika.inbox()[0].resumed_by, str | None)
    assert_type(double(1), int)
    double("one")  # type: ignore[arg-type]
    nika.run("a.nika.yaml", max_cost_usd="1")  # type: ignore[arg-type]
    nika.run("a.nika.yaml", input={})  # type: ignore[call-arg]
    nika.launch("a.nika.yaml")  # type: ignore[attr-defined]
    result.output  # type: ignore[attr-defined]
"""


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_each_example_runs(project, monkeypatch, index):
    for name, text in WORKFLOWS.items():
        project.write(name, text)
    monkeypatch.chdir(project.root)
    exec(compile(EXAMPLES[index], f"example {index}", "exec"), {"__name__": "__main__"})


def test_every_name_option_and_field_is_documented():
    names = (*nika.__all__, *nika.Options.__annotations__, *nika.Result.__struct_fields__)
    assert [name for name in names if not re.search(rf"(`|await |nika\.){name}\b", MANUAL)] == []


def test_mypy_strict_accepts_example_programs(project):
    programs = [project.write(f"program_{index}.py", text) for index, text in enumerate([*EXAMPLES, TYPE_ASSERTIONS])]
    cache = ROOT / ".mypy_cache/manual"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, ROOT / "examples/approval_service.py"]
    process = subprocess.run([*command, *programs], cwd=project.root, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
