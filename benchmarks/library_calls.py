"""The obvious library call that does the same work as a tool's workload, for comparison.

Each function runs in the workload's directory. It is given the workload's input, already in memory, as the tool is.
Tools whose work is the engine's own, such as `nika:prompt` or `nika:decide`, have no counterpart.
"""

import csv
import glob
import hashlib
import io
import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jq
import jsonpatch
import jsonschema_rs
import python_calamine
import tomli_w
import xlsxwriter
import yaml

from benchmarks.tool_workloads import JQ_PROGRAM, ORDER_PATTERN, RECORDS_SCHEMA


def _write_durably(text: str) -> None:
    with open("data/table.csv", "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _grep_files(_: Any) -> list[tuple[str, int, str]]:
    pattern = re.compile(ORDER_PATTERN)
    return [
        (path, number, line)
        for path in sorted(glob.glob("data/**/*.txt", recursive=True))
        for number, line in enumerate(Path(path).read_text().splitlines(), 1)
        if pattern.search(line)
    ]


def _format_csv(records: list[dict[str, str]]) -> str:
    writer = csv.DictWriter(buffer := io.StringIO(), records[0])
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def _read_csv(_: Any) -> list[dict[str, str]]:
    with open("data/table.csv", newline="") as file:
        return list(csv.DictReader(file))


def _write_xlsx(records: list[dict[str, str]]) -> None:
    with xlsxwriter.Workbook("data/table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([records[0], *(record.values() for record in records)]):
            sheet.write_row(index, 0, list(row))


def _read_xlsx(_: Any) -> list[dict[str, Any]]:
    header, *rows = python_calamine.CalamineWorkbook.from_path("data/table.xlsx").get_sheet_by_index(0).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]


LIBRARY_CALLS: dict[str, Callable[[Any], object]] = {  # by the name of the workload
    "read": lambda _: Path("data/table.csv").read_text(),
    "write": _write_durably,
    "edit": lambda text: _write_durably(text.replace("open", "shut")),
    "glob": lambda _: sorted(glob.glob("data/**/*.txt", recursive=True)),
    "grep": _grep_files,
    "read_table, csv": _read_csv,
    "write_table, csv": lambda records: _write_durably(_format_csv(records)),
    "write_table, xlsx": _write_xlsx,
    "read_table, xlsx": _read_xlsx,
    "convert from csv": lambda text: list(csv.DictReader(io.StringIO(text))),
    "convert to csv": _format_csv,
    "convert from yaml": lambda text: yaml.load(text, yaml.CSafeLoader),
    "convert to yaml": lambda records: yaml.dump(records, Dumper=yaml.CSafeDumper),
    "convert from toml": tomllib.loads,
    "convert to toml": tomli_w.dumps,
    "jq": lambda records: jq.first(JQ_PROGRAM, records),
    "value": lambda records: [record["id"] for record in records if record["state"] == "late"],
    "validate": lambda records: jsonschema_rs.validate(RECORDS_SCHEMA, records),
    "json_diff": lambda pair: jsonpatch.make_patch(*pair),
    "hash": lambda text: hashlib.sha256(text.encode()).hexdigest(),
}


def prepare_input(name: str) -> Any:
    """Return the input of the workload `name`, whose files are in the working directory."""
    path = Path("data/input")
    if not path.exists():
        return None
    text = path.read_text()
    value = json.loads(text) if text.startswith(("[{", "{")) else text
    if name == "read_table, xlsx":
        _write_xlsx(value)
    return value
