"""Start-up time is mostly imports, so a command must not import the features that its workflow does not use."""

import subprocess
import sys

import pytest
from support.project import WORKFLOW_FILE

VALUE_WORKFLOW = """
nika: add
tasks:
  add:
    invoke:
      tool: nika:value
      args:
        value: ${{ 1 + 1 }}
"""
INFER_WORKFLOW = """
nika: ask
model: mock/echo
tasks:
  ask:
    infer: {prompt: Hello, max_tokens: 16}
"""
PROGRAM = "import sys; from nika.cli.main import main; status = main(); print(*sys.modules); sys.exit(status)"

UNUSED_LIBRARIES = {"fractions", "jsonschema", "mcp", "pathlib", "re2", "rich", "shutil", "sqlite3", "temporalio"}
UNUSED_BY_RUNS = UNUSED_LIBRARIES | {
    "nika.audit.hints",
    "nika.catalog.codes",
    "nika.changes",
    "nika.engine.fan_out",
    "nika.engine.loop",
    "nika.engine.supervisor",
    "nika.engine.verbs.agent",
    "nika.engine.verbs.exec",
    "nika.language.hosts",
    "nika.language.schemas",
    "nika.security.filters",
    "nika.trace.reader",
}


@pytest.mark.parametrize(
    ("command", "workflow", "unused_modules"),
    [
        pytest.param("run", VALUE_WORKFLOW, UNUSED_BY_RUNS | {"nika.engine.verbs.infer", "pyreqwest"}, id="value"),
        pytest.param("run", INFER_WORKFLOW, UNUSED_BY_RUNS | {"nika.engine.verbs.invoke"}, id="infer"),
        pytest.param("check", VALUE_WORKFLOW, UNUSED_LIBRARIES | {"asyncio", "nika.engine", "pyreqwest"}, id="check"),
    ],
)
def test_command_does_not_import_unused_modules(project, command, workflow, unused_modules):
    project.write_workflow(workflow)
    argv = [sys.executable, "-c", PROGRAM, command, WORKFLOW_FILE]
    imported_modules = subprocess.check_output(argv, cwd=project.root, text=True).splitlines()[-1].split()
    assert unused_modules.intersection(imported_modules) == set()
