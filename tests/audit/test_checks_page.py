"""docs/checks.md shows what `check` really prints. NIKA_REFRESH=1 rewrites the page."""

import io
import os
import re
from pathlib import Path

from nika.audit.check import check_file
from nika.catalog.hints import HINTS
from nika.cli.check_summary import print_check_summary
from nika.cli.findings import print_findings
from nika.project.settings import load_project

PAGE = Path(__file__).parents[2] / "docs" / "checks.md"
EXAMPLE = re.compile(r"(?s)(```yaml( refused)?\n(nika: ([\w-]+)\n.*?)```\n)(?:\n```text (\w+)\n.*?```\n)?")


def render_example(example):
    block, refused, source, name, output_kind = example.groups()
    Path(f"{name}.nika").write_text(source)
    report = check_file(f"{name}.nika", load_project())
    assert report.valid is not bool(refused), (name, report.errors)
    output = io.StringIO()
    print_findings(report, output, hints=output_kind != "errors")
    if output_kind == "summary":
        print_check_summary(report, output, strict=False)
    return f"{block}\n```text {output_kind}\n{output.getvalue().rstrip()}\n```\n" if output_kind else block


def test_page_shows_actual_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rendered = EXAMPLE.sub(render_example, PAGE.read_text("utf-8"))
    if os.environ.get("NIKA_REFRESH"):
        PAGE.write_text(rendered, "utf-8")
    assert PAGE.read_text("utf-8") == rendered


def test_page_shows_every_hint_rule():
    assert set(re.findall(r"(?m)^hint\[(.*?)\]", PAGE.read_text("utf-8"))) == set(HINTS)
