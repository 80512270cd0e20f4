"""Tools that read and write tables."""

from collections.abc import Iterable

from nika.catalog.tools.declaration import (
    INVALID_ARGUMENT_CODE,
    Args,
    ArgumentError,
    Tool,
    build_required_access,
    declare_enum,
    declare_object,
    declare_parameter,
)
from nika.catalog.tools.files import PATH_PARAMETER, validate_encoding

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".ods", ".jsonl", ".ndjson")


def get_suffix(path: str) -> str:
    """Return the last suffix of `path` in lower case, with its dot."""
    return "." + path.rpartition(".")[2].lower()


def _validate_read_table(args: Args) -> Iterable[ArgumentError]:
    yield from validate_encoding(args)
    if args.get("delimiter") in ('"', "\n", "\r"):
        yield ArgumentError(INVALID_ARGUMENT_CODE, "a quote or a line break cannot be the delimiter", "delimiter")


def _validate_write_table(args: Args) -> Iterable[ArgumentError]:
    if isinstance(path := args["path"], str) and get_suffix(path) not in TABLE_SUFFIXES:
        message = f"the suffix of `path` selects the format, so `{path}` must end in one of {', '.join(TABLE_SUFFIXES)}"
        yield ArgumentError(INVALID_ARGUMENT_CODE, message, "path")


TABLE_TOOLS = (
    Tool(
        name="nika:read_table",
        description="Read the rows of a CSV, TSV, xlsx, ods or JSON Lines file.",
        parameters=declare_object(
            "path",
            path=PATH_PARAMETER,
            sheet=declare_parameter(
                ["string", "integer", "null"], "A sheet's name, or its number from 1. Needed if several have data."
            ),
            header_row=declare_parameter(
                "integer", "The number of the header's row. By default, a title above it is skipped.", minimum=1
            ),
            encoding=declare_parameter("string", "A text file's encoding, such as `cp1252`.", default="utf-8"),
            delimiter=declare_parameter("string", "The cell separator. Detected by default.", minLength=1, maxLength=1),
            types=declare_parameter(
                "object",
                "A type for each column to convert: `number`, `integer`, `date`, `bool` or `string`. "
                "Names match in any case.",
                additionalProperties={"type": "string", "enum": ["number", "integer", "date", "bool", "string"]},
            ),
            decimal_separator=declare_enum(". ,", "Settles a number such as `1,234`, if its column does not."),
            date_order=declare_enum("dmy mdy", "Settles a date such as `01/02/2027`, if its column does not."),
            total_row=declare_parameter(
                "boolean",
                "Whether the last row is a total, which is left out. Detected in `number` columns by default.",
            ),
        ),
        returns="one object for each row, with the header's names as keys",
        implementation="nika.tools.tables.tool:read_table_file",
        read_only=True,
        get_required_access=lambda args: [build_required_access("read", args.get("path"), "path")],
        find_argument_errors=_validate_read_table,
        is_extension=True,
    ),
    Tool(
        name="nika:write_table",
        description="Write rows as a CSV, TSV, xlsx, ods or JSON Lines file, by the path's suffix. Text stays text.",
        parameters=declare_object(
            "path",
            "rows",
            path={**PATH_PARAMETER, "examples": ["table.csv"]},
            rows=declare_parameter("array", "One object for each row.", items={"type": "object"}),
            columns=declare_parameter(
                "array", "The keys to write, in order. By default, all.", items={"type": "string"}, uniqueItems=True
            ),
        ),
        returns="the path",
        implementation="nika.tools.tables.tool:write_table_file",
        get_required_access=lambda args: [build_required_access("write", args.get("path"), "path")],
        find_argument_errors=_validate_write_table,
        is_extension=True,
    ),
)
