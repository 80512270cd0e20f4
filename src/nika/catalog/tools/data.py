"""Tools that compute a value from their arguments."""

from collections.abc import Iterable

from nika.catalog.tools.declaration import (
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    RequiredAccess,
    Tool,
    build_required_access,
    declare_any,
    declare_enum,
    declare_object,
    declare_parameter,
    validate_mode_arguments,
)
from nika.catalog.tools.hashing import HASH_TOOL
from nika.catalog.tools.urls import URL_TOOL

_FORMATS = "json yaml toml csv"
_CONVERT_CODE = "NIKA-BUILTIN-CONVERT-001"
_DATE_CODE = "NIKA-BUILTIN-DATE-001"
_DATE_OPS = {
    "now": "format?",
    "add": "base duration format?",
    "subtract": "base duration format?",
    "format": "input format",
    "parse": "input format?",
    "diff": "start end unit?",
}


def _validate_convert(args: Args) -> Iterable[ArgumentError]:
    if args["from"] is not UNKNOWN_VALUE and args["from"] == args["to"]:
        message = f"`from` and `to` are both {args['to']}, so there is nothing to convert"
        advice = ". To parse JSON text, use nika:jq with `fromjson`" if args["to"] == "json" else ""
        yield ArgumentError(_CONVERT_CODE, message + advice, "to")
    if args.get("delimiter") in ('"', "\n", "\r"):
        yield ArgumentError(_CONVERT_CODE, "a quote or a line break cannot be the delimiter", "delimiter")


def _get_bundle_access(args: Args) -> Iterable[RequiredAccess]:
    bundle = args.get("bundle")
    if isinstance(bundle, str) or bundle is UNKNOWN_VALUE:  # an unknown bundle may be inline
        yield build_required_access("read", bundle, "bundle", is_runtime_only=bundle is UNKNOWN_VALUE)


DATA_TOOLS = (
    Tool(
        name="nika:value",
        description="Give a name to a computed value.",
        parameters=declare_object("value", value=declare_any("Any value, usually an expression.")),
        returns="`value`",
        kind="run",
        needs_permit=False,
        is_extension=True,
    ),
    Tool(
        name="nika:jq",
        description="Reshape a value with a jq program.",
        parameters=declare_object(
            "expression",
            expression=declare_parameter("string", "A program that yields exactly one value.", examples=["."]),
            input=declare_any("The value that the program sees as `.`. Text stays text: parse it with `fromjson`."),
        ),
        returns="the program's value",
        implementation="nika.tools.jq:run_jq",
        needs_permit=False,
        grammars={"expression": "jq"},
    ),
    Tool(
        name="nika:convert",
        description="Convert between JSON, YAML, TOML and CSV.",
        parameters=declare_object(
            "input",
            "from",
            "to",
            input=declare_any("Text in the `from` format or, except for CSV, a value."),
            **{"from": declare_enum(_FORMATS, "The input's format.")},
            to=declare_enum(_FORMATS, "The output format."),
            has_header=declare_parameter("boolean", "The first CSV row names the columns.", default=True),
            columns=declare_parameter(
                "array", "The first columns of the CSV to write. Other keys follow, sorted.", items={"type": "string"}
            ),
            delimiter=declare_parameter(
                "string",
                "The CSV cell separator. By default, detected when reading and `,` when writing.",
                minLength=1,
                maxLength=1,
            ),
            bom=declare_parameter(
                "boolean", "Start CSV with a byte-order mark, so that Excel reads UTF-8.", default=False
            ),
            formula_guard=declare_parameter(
                "boolean", "Put `'` before CSV text that a spreadsheet would run.", default=True
            ),
        ),
        returns="a value for `to: json`; text otherwise",
        implementation="nika.tools.convert:convert_format",
        needs_permit=False,
        find_argument_errors=_validate_convert,
        invalid_argument_code=_CONVERT_CODE,
        list_extensions=lambda args: [name for name in ("delimiter", "bom") if name in args],
    ),
    Tool(
        name="nika:validate",
        description="Check data against a JSON Schema. Invalid data is reported in the result, and is not a failure.",
        parameters=declare_object(
            "data",
            "schema",
            data=declare_any("The value; with `format: yaml`, its text."),
            schema=declare_parameter(["object", "string", "boolean"], "The schema, or its JSON or YAML text."),
            format=declare_enum("json yaml", "`yaml` parses `data` first.", default="json"),
        ),
        returns="{valid, errors}",
        implementation="nika.tools.documents:validate_data",
        needs_permit=False,
        invalid_argument_code="NIKA-BUILTIN-VALIDATE-001",
    ),
    Tool(
        name="nika:json_diff",
        description="List the changes that turn one value into another.",
        parameters=declare_object(
            "before", "after", before=declare_any("The old value."), after=declare_any("The new value.")
        ),
        returns="a JSON Patch (RFC 6902)",
        implementation="nika.tools.documents:diff_json",
        needs_permit=False,
    ),
    Tool(
        name="nika:json_merge_patch",
        description="Merge one object into another, at every depth (RFC 7396).",
        parameters=declare_object(
            "target",
            "patch",
            target=declare_parameter("object", "The object to start from."),
            patch=declare_parameter("object", "The changes. A null removes its key."),
        ),
        returns="the merged object",
        implementation="nika.tools.documents:apply_merge_patch",
        needs_permit=False,
        invalid_argument_code="NIKA-BUILTIN-JSON_MERGE_PATCH-001",
    ),
    Tool(
        name="nika:uuid",
        description="Generate a UUID.",
        parameters=declare_object(
            version=declare_enum("v7 v4", "`v7` sorts by time; `v4` is entirely random.", default="v7")
        ),
        returns="the UUID, in lowercase",
        implementation="nika.tools.identifiers:generate_uuid",
        needs_permit=False,
    ),
    Tool(
        name="nika:date",
        description="Get the current time, or shift, format, parse or compare timestamps.",
        parameters=declare_object(
            "op",
            op=declare_enum(" ".join(_DATE_OPS), "The operation."),
            tz=declare_parameter(
                "string", "An IANA zone such as `Europe/Paris`, for the result and for times with no offset."
            ),
            base=declare_parameter("string", "`add`, `subtract`: the ISO 8601 timestamp to start from."),
            duration=declare_parameter(
                "string", "`add`, `subtract`: such as `90m`, `1d12h`, `2w`, `3mo`, `1y` or `P1DT2H`."
            ),
            input=declare_parameter("string", "`format`: an ISO 8601 timestamp. `parse`: the text to read."),
            format=declare_parameter(
                "string", "A strftime pattern such as `%Y-%m-%d`: of the input for `parse`, else the result."
            ),
            start=declare_parameter("string", "`diff`: the earlier timestamp."),
            end=declare_parameter("string", "`diff`: the later timestamp."),
            unit=declare_enum("milliseconds seconds minutes hours days weeks", "`diff`: the unit.", default="seconds"),
        ),
        returns="ISO 8601 text, or text in `format`; for `diff`, an integer number of units",
        implementation="nika.tools.dates:run_date",
        needs_permit=False,
        find_argument_errors=lambda args: validate_mode_arguments(args, "op", "now", _DATE_OPS, _DATE_CODE),
        invalid_argument_code=_DATE_CODE,
    ),
    HASH_TOOL,
    URL_TOOL,
    Tool(
        name="nika:decide",
        description="Apply a decision bundle's rules to evidence. No model is involved.",
        parameters=declare_object(
            "bundle",
            "evidence",
            bundle=declare_parameter(["string", "object"], "The bundle, or the path of its JSON file."),
            evidence=declare_parameter("object", "The snapshot: `{t, evidence: [...]}`."),
        ),
        returns="the receipt: {outcome, dimensions, conflicts, determination_provenance, bundle, snapshot}",
        implementation="nika.tools.decide.tool:evaluate_bundle",
        needs_permit=False,
        get_required_access=_get_bundle_access,
    ),
)
