"""Codes of `invoke` and of the built-in tools."""

from nika.catalog.codes import Category, Code


def _declare_builtin_code(name: str, category: Category, meaning: str, remedy: str) -> Code:
    return Code(f"NIKA-BUILTIN-{name}", category, meaning, remedy)


_SEE_CATALOG = "`nika catalog tools` lists each tool with its arguments."

CODES = (
    Code("NIKA-INVOKE-001", "validation_error", "There is no tool of that name.", _SEE_CATALOG),
    Code(
        "NIKA-INVOKE-002",
        "validation_error",
        "A call does not match the schema that its tool publishes.",
        "Correct the argument that the message names.",
    ),
    _declare_builtin_code(
        "001", "validation_error", "A built-in tool got an unknown, missing or invalid argument.", _SEE_CATALOG
    ),
    _declare_builtin_code(
        "ASSERT-001",
        "tool_error",
        "The condition of a nika:assert was false.",
        "Check the values in the condition. To wait until it is true, name this code in `retry.on_codes`.",
    ),
    _declare_builtin_code(
        "COMPOSE-001",
        "validation_error",
        "nika:compose was called outside an agent.",
        "List it under `agent.tools`. To audit a file, use `nika check`.",
    ),
    _declare_builtin_code(
        "CONVERT-001",
        "validation_error",
        "The arguments of nika:convert ask for no conversion, or for one that does not exist.",
        "Give two different formats out of json, yaml, toml and csv.",
    ),
    _declare_builtin_code(
        "CONVERT-002",
        "tool_error",
        "The input is not in the `from` format, or cannot be expressed in the `to` format.",
        "Correct the part that the message names. For CSV, `delimiter` and `has_header` may be what is missing.",
    ),
    _declare_builtin_code(
        "DATE-001",
        "validation_error",
        "nika:date could not read a timestamp, duration, pattern or time zone.",
        "Write timestamps in ISO 8601, or read them first with `op: parse` and a `format`.",
    ),
    _declare_builtin_code(
        "DONE-001",
        "validation_error",
        "nika:done was called outside an agent.",
        "List it under `agent.tools`. Any other task needs nothing to end it.",
    ),
    _declare_builtin_code(
        "EDIT-001",
        "tool_error",
        "`find` has no match, a model's `find` has several and no `count`, or an argument has the wrong type.",
        "Read the file, and copy the text exactly, with enough surrounding text to match once.",
    ),
    _declare_builtin_code(
        "EDIT-002",
        "tool_error",
        "The file to edit could not be read as UTF-8 text, or could not be written back.",
        "Check that it exists, is a regular file within the size limit, and may be written.",
    ),
    _declare_builtin_code(
        "EMIT-001",
        "validation_error",
        "An event's type is not a valid name.",
        "Start with a lowercase letter, then use a-z, 0-9, `_`, `.` or `-`.",
    ),
    _declare_builtin_code(
        "GLOB-001",
        "validation_error",
        "A path pattern is malformed.",
        "Close each `[` and `{`, and keep `..` before the first wildcard.",
    ),
    _declare_builtin_code(
        "GLOB-002", "tool_error", "A pattern matches too many files.", "Narrow it, or add `exclude`."
    ),
    _declare_builtin_code(
        "GREP-001",
        "validation_error",
        "The pattern is not a regular expression in RE2 syntax.",
        "Escape punctuation that is meant literally. RE2 has no look-around and no back-references.",
    ),
    _declare_builtin_code(
        "GREP-002",
        "tool_error",
        "The path to search is missing or unreadable, or the search exceeded a size limit.",
        "Correct the path, or narrow it or the pattern.",
    ),
    _declare_builtin_code(
        "SEARCH-001", "validation_error", "An argument of `nika:search` is empty or out of range.", _SEE_CATALOG
    ),
    _declare_builtin_code(
        "SEARCH-002",
        "tool_error",
        "The path to search is missing, or a file under it cannot be read.",
        "Correct the path, or name the file in `exclude`.",
    ),
    _declare_builtin_code(
        "HASH-001",
        "validation_error",
        "nika:hash got an unsupported operation or algorithm, a malformed key, or a private key that is not a secret.",
        "Use blake3, sha256 or sha512. Give Ed25519 keys as PEM, hex or base64, the private one from `secrets:`.",
    ),
    _declare_builtin_code(
        "INSPECT-001", "validation_error", "nika:inspect has no such view.", "Use cost, records, dag_info or threads."
    ),
    _declare_builtin_code(
        "JQ-001",
        "tool_error",
        "A jq program failed, ran out of memory, computed beyond 2^53, or did not yield exactly one value.",
        "Check the shape of its input. Collect several values with `[...]`, and parse JSON text with `fromjson`.",
    ),
    _declare_builtin_code(
        "JSON_DIFF-001", "validation_error", "nika:json_diff was given binary data.", "Compare hashes of it instead."
    ),
    _declare_builtin_code(
        "JSON_MERGE_PATCH-001",
        "validation_error",
        "The target or the patch is not an object.",
        "If it is JSON text, parse it first: nika:jq with `fromjson`.",
    ),
    _declare_builtin_code(
        "PROMPT-001",
        "validation_error",
        "A question has no default, and no terminal or handler is available to answer it.",
        "Give it a `default`, or resume the run with `--answer`.",
    ),
    _declare_builtin_code(
        "PROMPT-002",
        "validation_error",
        "A question's default is not an answer that it accepts.",
        "Use one of `choices`, or a value of the type that `mode` collects.",
    ),
    _declare_builtin_code(
        "READ-001",
        "tool_error",
        "The file does not exist.",
        "Paths start from the working directory. If it may be absent, recover from this code in `on_error`.",
    ),
    _declare_builtin_code(
        "READ-002",
        "tool_error",
        "The file is unreadable, too large, or not a regular file.",
        "Check its permissions and size. To list a directory, use nika:glob.",
    ),
    _declare_builtin_code(
        "READ-003",
        "tool_error",
        "The file is not text in the requested encoding.",
        "Set `encoding` (spreadsheets often save cp1252 or utf-16), or `binary: true`.",
    ),
    _declare_builtin_code(
        "READ-004",
        "tool_error",
        "A document or workbook is encrypted, damaged or over a limit, or lacks the requested page or sheet.",
        "The message names the cause. Save a copy without a password, download it again, or split it.",
    ),
    _declare_builtin_code(
        "READ-005",
        "tool_error",
        "A page of a document is only an image, as in a scan.",
        "Give the file as a PDF to `infer.vision`, or select the other pages with `pages`.",
    ),
    _declare_builtin_code(
        "READ_TABLE-001",
        "tool_error",
        "A table is malformed or ambiguous, or a cell does not have the type that `types` gives its column.",
        "Correct the row that the message names, or set the argument that it names.",
    ),
    _declare_builtin_code(
        "REMOVE_FILE-001",
        "validation_error",
        "The `path` of nika:remove_file does not name one file.",
        "Give a path that does not end in `/`, `.` or `..`. To remove several files, use `for_each` over nika:glob.",
    ),
    _declare_builtin_code(
        "REMOVE_FILE-002",
        "tool_error",
        "The file does not exist, is not a regular file, or could not be removed.",
        "The message names the cause. If the file may be absent, add `on_error: {skip: true}`.",
    ),
    _declare_builtin_code(
        "URL-001",
        "validation_error",
        "The `url` of nika:url is not an absolute URL of at most 8,192 bytes.",
        "Include the scheme, as in `https://example.com`, and check the host and the port.",
    ),
    _declare_builtin_code(
        "URL-002",
        "validation_error",
        "The `compare_to` of nika:url is not a list of 1 to 64 domain names.",
        "Write each as `example.com` or `example`, with no scheme, port or path.",
    ),
    _declare_builtin_code(
        "VALIDATE-001",
        "validation_error",
        "The schema given to nika:validate is not a valid JSON Schema.",
        "Correct it. A `$ref` must point inside the schema, since nothing is fetched.",
    ),
    _declare_builtin_code(
        "VALIDATE-002",
        "validation_error",
        "The data to validate could not be read.",
        "With `format: yaml`, give well-formed YAML text. Binary data cannot be validated.",
    ),
    _declare_builtin_code(
        "WAIT-001",
        "timeout_error",
        "The timestamp in `until` is further away than `timeout`.",
        "Raise or drop `timeout`.",
    ),
    _declare_builtin_code(
        "WAIT-002",
        "validation_error",
        "The timestamp in `until` is not in the future.",
        "Give a later ISO 8601 timestamp, or skip this code in `on_error`.",
    ),
    _declare_builtin_code(
        "WAIT-003",
        "validation_error",
        "nika:wait needs exactly one of `duration` and `until`.",
        "Give either `duration`, or `until` with an optional `timeout`.",
    ),
    _declare_builtin_code(
        "WRITE-001",
        "tool_error",
        "The file could not be written, or its content was null. Any earlier content is untouched.",
        "Check the content, the directory's permissions and the free space.",
    ),
    _declare_builtin_code(
        "WRITE-002",
        "tool_error",
        "The file exists, and `overwrite` is false.",
        "Choose another path, or allow overwriting.",
    ),
    _declare_builtin_code(
        "WRITE_TABLE-001",
        "tool_error",
        "The rows do not fit the table's format, or lack a key of `columns`. Any earlier content is untouched.",
        "Correct `columns`, or write JSON Lines, which holds any value.",
    ),
    Code(
        "NIKA-DECIDE-001",
        "validation_error",
        "A decision bundle is malformed, or breaks one of its own rules.",
        "Correct the part that the message names. Weights and thresholds are integer basis points: 87.35% is 8735.",
    ),
    Code(
        "NIKA-DECIDE-002",
        "validation_error",
        "The evidence does not satisfy the bundle's evidence schema.",
        "Give only declared keys, with the declared type, from a listed source, at the required integrity.",
    ),
)
