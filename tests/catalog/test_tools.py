"""The tool declarations, their reference page, and `nika catalog`."""

import json
import os
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from nika.catalog.providers import PROVIDERS
from nika.catalog.tools import TOOLS
from nika.catalog.tools.reference import render_markdown
from nika.cli.main import main
from nika.language.schemas import find_schema_error

PAGE = Path(__file__).parents[2] / "docs/tools.md"


def iter_schemas(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])):
        yield from iter_schemas(child)


def test_every_array_declares_items():
    """Gemini refuses a tool whose schema has an array without `items`."""
    schemas = (schema for tool in TOOLS.values() for schema in iter_schemas(tool.parameters))
    assert [schema for schema in schemas if "array" in schema.get("type", ()) and "items" not in schema] == []


def test_reference_page_matches_the_declarations():
    """Run this with NIKA_REFRESH=1 to regenerate the page."""
    text = PAGE.read_text()
    regenerated_text = re.sub(
        r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: match[1] + render_markdown(match[2]) + match[3],
        text,
    )
    if os.environ.get("NIKA_REFRESH"):
        PAGE.write_text(text := regenerated_text)
    assert text == regenerated_text
    assert all(name in text for name in TOOLS)


def test_each_declaration_is_complete():
    for tool in TOOLS.values():
        assert find_schema_error(tool.parameters) is None
        assert all(argument["description"] for argument in tool.parameters["properties"].values())
        assert tool.kind != "executor" or callable(resolve_name(tool.implementation))


@pytest.mark.parametrize(
    ("name", "args", "repeatable"),
    [
        ("read", {}, True),
        ("write", {}, True),
        ("write", {"overwrite": False}, False),
        ("edit", {}, False),
        ("fetch", {}, True),
        ("fetch", {"method": "POST"}, False),
        ("notify", {}, False),
    ],
)
def test_only_idempotent_calls_may_be_repeated_after_a_crash(name, args, repeatable):
    assert TOOLS[f"nika:{name}"].is_repeatable(args) is repeatable


def test_catalog_command_lists_tools_providers_and_prices(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nika.yaml").write_text("nika: p\nprices: {openai/my-own: {input: 1.5, output: 4}}")

    def run_catalog(*argv):
        assert main(["catalog", *argv]) == 0
        return capsys.readouterr().out

    catalog = json.loads(run_catalog("--json"))
    permits = {tool["name"]: tool["permits"] for tool in catalog["tools"]}
    assert permits["nika:edit"] == ["tools", "fs.read", "fs.write"]
    assert permits["nika:jq"] == []
    assert permits.keys() == TOOLS.keys()
    assert len(catalog["providers"]) == len(PROVIDERS)
    assert "nika:fetch" in run_catalog()
    assert "OPENAI_API_KEY" in run_catalog("providers")
    assert "formula_guard" in run_catalog("tools", "convert")
    assert re.search(r"openai/my-own +1\.5 +4 +project", run_catalog("models", "my-own"))
    assert main(["catalog", "tools", "nika:gerp"]) == 3
    assert "nika:grep" in capsys.readouterr().err
