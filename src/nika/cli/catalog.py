"""`nika catalog`: the built-in tools, the providers, and the models that have a price."""

import argparse
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from nika.catalog.formatting import format_suggestion
from nika.catalog.prices import CATALOG_DATE, get_context_window, get_price, list_priced_models
from nika.catalog.providers import PROVIDERS
from nika.catalog.tools.reference import build_argument_rows, build_tool_reference
from nika.cli.exit_status import ExitStatus
from nika.cli.tables import print_table
from nika.errors import UsageError
from nika.project.settings import load_project

type Entries = list[dict[str, Any]]


class _Section(NamedTuple):
    list_entries: Callable[[argparse.Namespace], Entries]
    print_entries: Callable[[Entries], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "section", nargs="?", choices=list(_SECTIONS), help="one section, in full; by default, a summary"
    )
    parser.add_argument("word", nargs="?", metavar="WORD", help="only the names that contain this")
    parser.add_argument("--json", action="store_true", help="print JSON, with each tool's schema")
    parser.add_argument("--config", metavar="DIR", help="take the project's own prices from this directory")


def run(args: argparse.Namespace) -> int:
    sections = {name: _SECTIONS[name].list_entries(args) for name in ([args.section] if args.section else _SECTIONS)}
    if args.word:
        names = [entry["name"] for entry in sections[args.section]]
        sections[args.section] = [
            entry for entry in sections[args.section] if args.word.lower() in entry["name"].lower()
        ]
        if not sections[args.section]:
            message = f"none of the {args.section} has `{args.word}` in its name.{format_suggestion(args.word, names)}"
            raise UsageError("NIKA-USAGE-001", message)
    if args.json:
        print(json.dumps(sections | ({"prices_date": CATALOG_DATE} if "models" in sections else {}), indent=2))
    elif args.section:
        _SECTIONS[args.section].print_entries(sections[args.section])
    else:
        print_table([("TOOL", "DOES"), *((tool["name"], tool["about"]) for tool in sections["tools"])])
        print()
        _print_providers(sections["providers"])
        print(f"\n{len(sections['models'])} models have a price, as of {CATALOG_DATE}.")
        print("For arguments and prices: `nika catalog tools [WORD]` and `nika catalog models [WORD]`.")
    return ExitStatus.OK


def _list_providers(args: argparse.Namespace) -> Entries:
    return [
        {
            "name": provider.name,
            "title": provider.title,
            "protocol": provider.protocol,
            "local": provider.is_local,
            "url": provider.url,
            "url_variable": provider.url_variable,
            "key_variables": list(provider.all_key_variables),
            "needs_key": bool(provider.key_variables),
        }
        for provider in PROVIDERS.values()
    ]


def _list_models(args: argparse.Namespace) -> Entries:
    project_prices = load_project(config=args.config).prices
    return [
        {
            "name": name,
            "input": price.input,
            "output": price.output,
            "context_window": get_context_window(name),
            "source": "project" if name in project_prices else "catalog",
        }
        for name in sorted({*list_priced_models(), *project_prices})
        if (price := get_price(name, project_prices))
    ]


def _print_tools(tools: Entries) -> None:
    for tool in tools:
        print(f"{tool['name']}: {tool['about']}")
        rows = []
        for name, type_name, default, description in build_argument_rows(tool["parameters"]):
            qualifier = "; required" if default == "required" else f"; default {default}" if default else ""
            rows.append((name, f"{description} ({type_name}{qualifier})"))
        print_table(rows, "    ")
        print(f"  Returns {tool['returns']}. Permits: {', '.join(tool['permits']) or 'none'}.\n")


def _print_providers(providers: Entries) -> None:
    rows = [
        (entry["name"], entry["key_variables"][-1] if entry["needs_key"] else "none", entry["url"])
        for entry in providers
    ]
    print_table([("PROVIDER", "KEY", "DEFAULT ADDRESS"), *rows])


def _print_models(models: Entries) -> None:
    rows = [
        (
            entry["name"],
            f"{entry['input']:g}",
            f"{entry['output']:g}",
            str(entry["context_window"] or ""),
            entry["source"],
        )
        for entry in models
    ]
    print_table([("MODEL", "INPUT", "OUTPUT", "CONTEXT", "SOURCE"), *rows])
    print(
        f"\nUS dollars per million tokens, at the most expensive tier, as of {CATALOG_DATE}. Local models cost nothing."
    )


_SECTIONS = {
    "tools": _Section(lambda args: build_tool_reference(), _print_tools),
    "providers": _Section(_list_providers, _print_providers),
    "models": _Section(_list_models, _print_models),
}
