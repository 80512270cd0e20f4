"""nika:validate, nika:json_diff and nika:json_merge_patch. None of them mutates its arguments."""

from collections.abc import Iterator
from typing import Any

from nika.errors import NikaError
from nika.language.schemas import find_schema_error, find_violations
from nika.language.values import contains_bytes, to_sorted_json, to_stored_json
from nika.language.yaml_data import load_yaml_data
from nika.tools.context import ToolContext
from nika.tools.offloading import offload_if_large


def _parse_yaml_argument(text: str, code: str, name: str) -> Any:
    try:
        return load_yaml_data(text)
    except NikaError as error:
        raise NikaError(code, f"`{name}` cannot be read: {error.message}") from None


def _build_validation_report(args: dict[str, Any]) -> dict[str, Any]:
    schema, data = args["schema"], args["data"]
    if isinstance(schema, str):
        schema = _parse_yaml_argument(schema, "NIKA-BUILTIN-VALIDATE-001", "schema")  # JSON is YAML too
    if schema_error := find_schema_error(schema):
        raise NikaError("NIKA-BUILTIN-VALIDATE-001", f"`schema` is not a valid JSON Schema: {schema_error}")
    if args.get("format") == "yaml" and isinstance(data, str):
        data = _parse_yaml_argument(data, "NIKA-BUILTIN-VALIDATE-002", "data")
    errors = find_violations(data, schema)
    return {"valid": not errors, "errors": errors}


async def validate_data(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Validate `data` against `schema`, and return `{valid, errors}`."""
    if contains_bytes(encoded := to_stored_json(args)):
        raise NikaError("NIKA-BUILTIN-VALIDATE-002", "binary data cannot be validated")
    return await offload_if_large(len(encoded), _build_validation_report, args)


def _diff_values(before: Any, after: Any, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            child_path = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": child_path}
            elif key not in before:
                yield {"op": "add", "path": child_path, "value": after[key]}
            else:
                yield from _diff_values(before[key], after[key], child_path)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _diff_lists(before, after, path)
    elif before != after or isinstance(before, bool) != isinstance(after, bool):  # in Python, True == 1
        yield {"op": "replace", "path": path, "value": after}


def _diff_lists(before: list[Any], after: list[Any], path: str) -> Iterator[dict[str, Any]]:
    """Skip the common suffix, so that one insertion or removal is one change, and compare the rest by index."""
    before_length, after_length = len(before), len(after)
    while (
        before_length
        and after_length
        and before_length != after_length
        and to_sorted_json(before[before_length - 1]) == to_sorted_json(after[after_length - 1])
    ):
        before_length, after_length = before_length - 1, after_length - 1
    for index in range(min(before_length, after_length)):
        yield from _diff_values(before[index], after[index], f"{path}/{index}")
    for index in reversed(range(after_length, before_length)):
        yield {"op": "remove", "path": f"{path}/{index}"}
    for index in range(before_length, after_length):
        yield {"op": "add", "path": f"{path}/{index}", "value": after[index]}


async def diff_json(args: dict[str, Any], context: ToolContext) -> list[dict[str, Any]]:
    """Return the JSON Patch (RFC 6902) that turns `before` into `after`."""
    if contains_bytes(encoded := to_stored_json(args)):
        raise NikaError("NIKA-BUILTIN-JSON_DIFF-001", "binary data cannot be compared as JSON. Compare its hashes")
    try:
        return await offload_if_large(len(encoded), lambda: list(_diff_values(args["before"], args["after"], "")))
    except RecursionError:
        raise NikaError("NIKA-BUILTIN-JSON_DIFF-001", "the values are nested too deeply") from None


def _merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_patch(merged.get(key), value)
    return merged


async def apply_merge_patch(args: dict[str, Any], context: ToolContext) -> Any:
    """Return `target` with `patch` applied (RFC 7396)."""
    return _merge_patch(args["target"], args["patch"])
