"""Audits, parses or runs the docs' examples, and resolves their links. NIKA_REFRESH=1 regenerates the output."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nika.audit.check import check_text
from nika.cli.commands import build_parser
from nika.project.settings import load_project

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
VOLATILE_TEXT = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}|[0-9a-f]{64}|\b\d+ms\b|\b\d+\.\ds\b")
GENERATED_MARKER = "<!-- What follows is generated from the commands' own help. -->\n"


def assert_page_matches(page, text):
    if os.environ.get("NIKA_REFRESH") and VOLATILE_TEXT.sub("", text) != VOLATILE_TEXT.sub("", page.read_text()):
        page.write_text(text)
    assert VOLATILE_TEXT.sub("", page.read_text()) == VOLATILE_TEXT.sub("", text)


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "checks.md"], ids=lambda page: page.name)
def test_documented_workflows_and_sessions_are_current(page, project):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}

    def run_block(block):
        info_string, text = block[1], block[2]
        if (
            info_string.startswith("yaml")
            and (name := re.search(r"^nika: (\S+)", text, re.MULTILINE))
            and "\ntasks:" in text
        ):
            path = project.write(f"{name[1]}.nika", text)
            report = check_text(text, load_project(str(project.root)), path=path)
            assert report.valid != ("refused" in info_string), (name[1], report.errors)
        if info_string != "console tested":
            return block[0]
        transcript = ""
        for command in re.findall(r"^\$ (.*)", text, re.MULTILINE):
            process = subprocess.run(
                ["sh", "-c", f"{command} 2>&1"], cwd=project.root, env=env, input="", stdout=subprocess.PIPE, text=True
            )
            transcript += f"$ {command}\n{process.stdout}"
        return f"```{info_string}\n{transcript}```"

    assert_page_matches(page, CODE_BLOCK.sub(run_block, page.read_text()))


def list_blocks(language):
    return [
        pytest.param(block[2], id=f"{page.name}:{page_text.count('\n', 0, block.start()) + 1}")
        for page in PAGES
        for page_text in [page.read_text()]
        for block in CODE_BLOCK.finditer(page_text)
        if block[1] == language
    ]


def list_blocks_matching(language, pattern):
    return [block for block in list_blocks(language) if re.search(pattern, block.values[0], re.MULTILINE)]


@pytest.mark.parametrize("text", list_blocks_matching("yaml", r"^# nika\.yaml"))
def test_documented_settings_are_valid(text, project):
    project.write("nika.yaml", text)
    load_project(str(project.root))


@pytest.mark.parametrize("text", list_blocks_matching("yaml", r"^# Under tasks"))
def test_documented_tasks_have_valid_keys(text, project):
    workflow = {"nika": "fragment", "model": "mock/echo", "tasks": yaml.safe_load(text)}
    report = check_text(json.dumps(workflow), load_project(str(project.root)))
    assert [error for error in report.errors if error.code.startswith("NIKA-PARSE")] == []


@pytest.mark.parametrize("text", list_blocks_matching("sh", r"^nika ") + list_blocks_matching("console", r"^\$ nika "))
def test_documented_commands_have_valid_arguments(text):
    parser = build_parser(with_arguments=True)
    for arguments in re.findall(r"^(?:\$ )?nika (.*?)(?: (?:&&|\|\|?|>) .*)?$", text.replace("\\\n", ""), re.MULTILINE):
        parser.parse_args(shlex.split(arguments, comments=True))


@pytest.mark.parametrize(("language", "parse"), [("json", json.loads), ("python", ast.parse), ("yaml", yaml.safe_load)])
def test_examples_have_valid_syntax(language, parse):
    for block in list_blocks(language):
        parse(block.values[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", page.read_text())):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def render_reference(parser):
    rows = subcommands = ""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            subcommands = "".join(map(render_reference, action.choices.values()))
        elif action.dest not in ("help", "version"):
            value = action.metavar or (action.choices and "\\|".join(action.choices)) or action.dest.upper()
            argument_parts = [*action.option_strings[-1:], *([value] if action.nargs != 0 else [])]
            rows += f"| `{' '.join(argument_parts)}` | {(action.help or '') % vars(action)} |\n"
    table = f"\n| Argument | Meaning |\n|---|---|\n{rows}" if rows else ""
    section = f"\n## `{parser.prog}`\n\n{parser.description}.\n{table}" if rows or not subcommands else ""
    return section + subcommands


def test_command_reference_matches_help():
    page = ROOT / "docs/commands.md"
    assert_page_matches(
        page,
        page.read_text().partition(GENERATED_MARKER)[0]
        + GENERATED_MARKER
        + render_reference(build_parser(with_arguments=True)),
    )


def test_architecture_page_names_only_existing_paths_and_symbols():
    package = ROOT / "src/nika"
    code_spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/architecture.md").read_text())
    paths = [span for span in code_spans if re.fullmatch(r"(?!src/)[\w/]+(/|\.py)", span)]
    class_names = [span.partition(".")[0] for span in code_spans if re.fullmatch(r"[A-Z][a-z]\w+(\.\w+)?", span)]
    source = "".join(path.read_text() for path in package.rglob("*.py"))

    assert [path for path in paths if not (package / path).exists()] == []
    assert [name for name in class_names if not re.search(rf"^(class|type) {name}\b", source, re.MULTILINE)] == []
