"""`nika:value`."""

from nika.audit.check import check_text
from nika.project.settings import Project

WORKFLOW = """
nika: naming
inputs: {count: {type: integer, default: 2}}
tasks:
  order: {invoke: {tool: "nika:value", args: {value: {count: "${{ inputs.count }}", tags: [a]}}}}
outputs: {result: "${{ tasks.order.output%s }}"}
"""


def list_codes(tmp_path, text, **options):
    report = check_text(text, Project(root=str(tmp_path), config=str(tmp_path)), **options)
    return [finding.code for finding in report.errors]


def test_output_is_the_argument(project):
    assert project.run(WORKFLOW % "").outputs == {"result": {"count": 2, "tags": ["a"]}}


def test_output_has_the_type_of_the_argument(tmp_path):
    assert list_codes(tmp_path, WORKFLOW % ".total") == ["NIKA-VAR-003"]


def test_is_not_portable(tmp_path):
    assert list_codes(tmp_path, WORKFLOW % "", portable=True) == ["NIKA-PARSE-005"]
