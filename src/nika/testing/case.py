"""Reads and updates a stored test case: its inputs, files and stubs, and the expected result."""

import os
import re
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError, UsageError
from nika.executors.stubs import ModelStub, ProcessStub, ToolStub
from nika.language.values import to_sorted_json
from nika.language.yaml_data import load_yaml_data
from nika.language.yaml_parser import MAX_DOCUMENT_BYTES, normalize_text
from nika.storage.atomic import write_atomically
from nika.tools.convert import format_yaml

STUB_SECTIONS = ("models", "processes", "tools", "answers")  # each holds stubs by task address
_HEADER = """\
# A case for `nika test`. `--update` rewrites `expected` and keeps the rest, which may hold:
#   inputs:    {NAME: VALUE}
#   answers:   {TASK: true}
#   models:    {TASK: {say: VALUE}}
#   processes: {TASK: {stdout: TEXT, stderr: TEXT, exit_code: 0}}
#   tools:     {TASK: {result: VALUE}}
#   files:     {PATH: TEXT}
"""
# The key and its indented lines. Comments and blank lines count only when more of those follow.
_EXPECTED_BLOCK = re.compile(r"^expected *:.*(?:(?:\n(?:#.*)?)*+(?<=\n) .*)*\n?", re.MULTILINE)


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    """The content of a case file. The field names are its keys."""

    inputs: dict[str, Any] = {}
    now: datetime | None = None
    files: dict[str, Any] = {}
    models: dict[str, ModelStub | list[ModelStub]] = {}
    processes: dict[str, ProcessStub | list[ProcessStub]] = {}
    tools: dict[str, ToolStub | list[ToolStub]] = {}
    answers: dict[str, Any] = {}
    expected: dict[str, Any] | None = None


_STUB_TYPES: dict[str, type[Struct]] = {"models": ModelStub, "processes": ProcessStub, "tools": ToolStub}


def find_case_paths(workflow_path: str) -> list[str]:
    """Return `a.test.yaml` and each `a.test-NAME.yaml` beside `a.nika`. If none exists, return only the former."""
    directory, workflow_name = os.path.split(workflow_path)
    stem = _get_stem(workflow_name)
    pattern = re.compile(re.escape(stem) + r"\.test(-[^.]+)?\.yaml")
    names = sorted(filter(pattern.fullmatch, os.listdir(directory or ".")), key=lambda name: name.removesuffix(".yaml"))
    return [os.path.join(directory, name) for name in names or [f"{stem}.test.yaml"]]


def build_case_error(path: str, message: str) -> UsageError:
    """Build the error for an invalid case file at `path`."""
    return UsageError("NIKA-REHEARSAL-001", f"{path}: {message}")


def read_case(path: str) -> Case:
    """Return the case at `path`, or an empty one if the file is missing. Raises UsageError if it is invalid."""
    return _parse_case(path, _read_case_text(path))


def store_expected(path: str, expected: dict[str, Any]) -> None:
    """Replace `expected` in the case file at `path`, and keep every other character.

    Raises:
        UsageError: The file is invalid, would become too large, or cannot be rewritten in place.
    """
    original_text = _read_case_text(path)
    block = format_yaml({"expected": expected})
    text, replacement_count = _EXPECTED_BLOCK.subn(lambda _: block, normalize_text(original_text), count=1)
    if not replacement_count:
        separator = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        text += separator + block
    if len(text.encode()) > MAX_DOCUMENT_BYTES:
        message = f"the result is larger than {MAX_DOCUMENT_BYTES >> 20} MiB. Test with smaller `inputs` or `files`."
        raise build_case_error(path, message)
    if not _is_same_case(path, text, replace(_parse_case(path, original_text), expected=expected)):
        message = "`expected` cannot be rewritten in place. Start each top-level key on a line of its own."
        raise build_case_error(path, message)
    if "\r\n" in original_text:
        text = text.replace("\n", "\r\n")
    byte_order_mark = "\ufeff" if original_text.startswith("\ufeff") else ""
    write_atomically(path, (byte_order_mark + text).encode())


def get_case_path(workflow_path: str, name: str) -> str:
    """Return the path of the case `name` of the workflow at `workflow_path`."""
    directory, workflow_name = os.path.split(workflow_path)
    return os.path.join(directory, f"{_get_stem(workflow_name)}.test-{name}.yaml")


def format_case(path: str, content: dict[str, Any], comment: str) -> tuple[str, Case]:
    """Return the text of a new case file at `path`, and the case in it. Raises UsageError if it is too large."""
    text = f"# {comment}\n{format_yaml(content)}"
    return text, _parse_case(path, text)


def _get_stem(workflow_name: str) -> str:
    return re.sub(r"(\.nika)?(\.ya?ml)?$", "", workflow_name)


def _is_same_case(path: str, text: str, case: Case) -> bool:
    try:
        return to_sorted_json(_parse_case(path, text)) == to_sorted_json(case)
    except UsageError:
        return False


def _read_case_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode()
    except FileNotFoundError:
        return _HEADER
    except UnicodeError:
        raise build_case_error(path, "it is not UTF-8 text. Save it as UTF-8.") from None


def _parse_case(path: str, text: str) -> Case:
    try:
        data = load_yaml_data(text) or {}
    except NikaError as error:
        raise build_case_error(path, error.message) from None
    if not isinstance(data, dict):
        raise build_case_error(path, f"it must be a mapping, with keys from: {', '.join(Case.__struct_fields__)}.")
    data = {key: value for key, value in data.items() if value is not None}
    for (
        section,
        stub_type,
    ) in _STUB_TYPES.items():  # each stub is converted alone first, so that an error names its task
        if isinstance(data.get(section), dict):
            for address, entry in data[section].items():
                for stub in entry if entry and isinstance(entry, list) else [entry]:
                    _convert_mapping(path, f"in `{section}.{address}`, ", stub, stub_type)
    return _convert_mapping(path, "", data, Case)


def _convert_mapping[T: Struct](path: str, error_prefix: str, data: Any, struct_type: type[T]) -> T:
    keys = struct_type.__struct_fields__
    if not isinstance(data, dict):
        message = f"give a mapping, or a list of them, with keys from: {', '.join(keys)}."
        raise build_case_error(path, error_prefix + message)
    for key in data:
        if key not in keys:
            advice = format_suggestion(key, keys) or f" It takes: {', '.join(keys)}."
            raise build_case_error(path, f"{error_prefix}there is no key `{key}`.{advice}")
    try:
        return msgspec.convert(data, struct_type)
    except msgspec.ValidationError as error:
        raise build_case_error(path, f"{error_prefix}{str(error).replace('`$.', '`')}.") from None
