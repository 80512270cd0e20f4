"""nika:convert. Every conversion goes through a JSON value, and fails if it would lose data."""

import re
from functools import cache
from typing import Any

import msgspec

from nika.errors import NikaError
from nika.language.json_data import ensure_serializable, parse_finite_float, parse_json
from nika.language.values import contains_bytes, to_stored_json
from nika.language.yaml_data import load_yaml_data
from nika.language.yaml_parser import normalize_text
from nika.tools.context import ToolContext
from nika.tools.offloading import offload_if_large
from nika.tools.tables.csv_writer import format_csv
from nika.tools.tables.reader import parse_csv
from nika.tools.tables.rows import TableError

_ERROR_CODE = "NIKA-BUILTIN-CONVERT-002"


async def convert_format(args: dict[str, Any], context: ToolContext) -> Any:
    """Convert `input` from the format `from` to the format `to`. Raises NIKA-BUILTIN-CONVERT-002."""
    input_value = args["input"]
    encoded = b"" if isinstance(input_value, str) else to_stored_json(input_value)
    if contains_bytes(encoded):
        raise NikaError(_ERROR_CODE, "binary data cannot be converted. Read the file without `binary: true`")
    if encoded and args["from"] == "csv":
        raise NikaError(_ERROR_CODE, "with `from: csv` `input` must be a string. For a value, use `from: json`")
    cost_factor = 16 if {args["from"], args["to"]} & {"yaml", "toml"} else 1  # these formats are implemented in Python
    return await offload_if_large(len(encoded or input_value) * cost_factor, _convert_input, args)


def _convert_input(args: dict[str, Any]) -> Any:
    try:
        value = (
            _parse_input(args["input"].removeprefix("\ufeff"), args)
            if isinstance(args["input"], str)
            else args["input"]
        )
        return _format_output(value, args)
    except TableError as error:
        raise NikaError(_ERROR_CODE, str(error)) from None
    except RecursionError:
        raise NikaError(_ERROR_CODE, "`input` is nested too deeply") from None


def _parse_input(text: str, args: dict[str, Any]) -> Any:
    if args["from"] == "csv":
        return parse_csv(text, args.get("delimiter"), has_header=args.get("has_header", True))
    try:
        return {"json": parse_json, "yaml": load_yaml_data, "toml": _parse_toml}[args["from"]](text)
    except (ValueError, NikaError) as error:
        reason = error.message if isinstance(error, NikaError) else str(error)
        if args["from"] == "toml" and re.search("\xa0=|=\xa0", text):
            reason += ". There is a no-break space beside an `=`"
        raise NikaError(_ERROR_CODE, f"`input` cannot be read as {args['from'].upper()}: {reason}") from None


def _parse_toml(text: str) -> Any:
    import tomllib

    if text.lstrip().startswith("```"):
        raise ValueError("remove the Markdown fence")
    document = tomllib.loads(normalize_text(text), parse_float=parse_finite_float)
    return ensure_serializable(msgspec.to_builtins(document))  # dates become ISO 8601 strings


def _format_output(value: Any, args: dict[str, Any]) -> Any:
    match args["to"]:
        case "csv":
            text = format_csv(
                value,
                columns=args.get("columns"),
                delimiter=args.get("delimiter", ","),
                include_header=args.get("has_header", True),
                guard_formulas=args.get("formula_guard", True),
            )
            return f"\ufeff{text}" if args.get("bom") else text
        case "yaml":
            return format_yaml(value)
        case "toml":
            return _format_toml(value)
    return value


@cache
def _build_yaml_dumper() -> Any:
    """Build a dumper that emits no aliases, and quotes every string that YAML 1.1 or 1.2 would read as another type."""
    import yaml

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_str(self, data: str) -> yaml.ScalarNode:
            is_ambiguous = re.fullmatch(r"[-+.]?[0-9.][0-9A-Za-z_.+-]*|[yYnN]", data) or re.search(
                "[\x85\u2028\u2029]", data
            )
            style = '"' if is_ambiguous else "|" if "\n" in data else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    return Dumper


def format_yaml(value: Any) -> str:
    """Return `value` as YAML that has the same meaning in versions 1.1 and 1.2."""
    import yaml

    text: str = yaml.dump(value, Dumper=_build_yaml_dumper(), allow_unicode=True, sort_keys=False, width=-1)
    return text[:-4] if text.endswith("\n...\n") else text  # removes the document end marker


def _format_toml(value: Any) -> str:
    import tomli_w

    if not isinstance(value, dict):
        raise NikaError(_ERROR_CODE, "a TOML document is an object. Put `input` under a key, as in `{items: ...}`")
    try:
        return tomli_w.dumps(value)
    except TypeError:
        raise NikaError(
            _ERROR_CODE, "TOML has no null. Remove the nulls first, with nika:jq and `del(..|nulls)`"
        ) from None
