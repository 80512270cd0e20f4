"""Declares the top-level keys of a workflow."""

from typing import Any

from nika.language.model import Egress, Input, Output, Secret
from nika.language.parser.blocks import Block, Key, RetiredKey
from nika.language.parser.diagnostics import DiagnosticCollector
from nika.language.parser.fence_keys import PERMITS, WORKFLOW_FENCE
from nika.language.parser.fix_suggestions import suggest_input_declaration, suggest_workflow_name
from nika.language.parser.node_parsers import (
    Boolean,
    ByType,
    Converted,
    ListOf,
    LiteralData,
    LongOrShortForm,
    MapOf,
    NodeParser,
    Number,
    OneOf,
    String,
    TemplatedData,
)
from nika.language.parser.route_keys import ROUTE_KEYS, ModelNames
from nika.language.parser.task_keys import TASK_NAME_PATTERN, TASKS, TEMPLATE, TYPE
from nika.language.yaml_tree import Node

WORKFLOW_NAME = String("a kebab-case name such as `weekly-report`", "(?!v[0-9]+$)[a-z][a-z0-9-]*").with_fix(
    suggest_workflow_name
)
_DESCRIPTION = Key(String(), "A description, for people and assistants.")
_SINK = String("a tool, `exec`, `infer`, `agent` or `outputs`", r"exec|infer|agent|outputs|(?:nika|mcp):[^\s*]+")


def _build_egress(**fields: Any) -> Egress:
    egress = Egress(**fields)
    if egress.host is not None and egress.host_from_self:
        raise ValueError("`host` and `host_from_self` exclude each other")
    if egress.to == "outputs" and (egress.host is not None or egress.host_from_self):
        raise ValueError("`to: outputs` has no host")
    return egress


def _build_secret(source: Any, egress: tuple[Egress, ...] = (), **location: str) -> Secret:
    location_key = "path" if source == "file" else "key"
    if location_key not in location:
        raise ValueError(f"`source: {source}` takes `{location_key}`")
    return Secret(source, location[location_key], egress)


class _SecretBlock(Block):
    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        secret = super().parse_node(node, name, code, diagnostics)
        if isinstance(secret, Secret) and secret.source == "vault":
            detail = "`source: vault` has been withdrawn, and a run rejects it."
            diagnostics.add_if_portable(code, node.key_span, detail, "Write `source: env` or `source: file`.")
        return secret

    def reject_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector, advice: str = "") -> Any:
        """Do not quote the value, which may be the secret itself."""
        detail = f"The secret `{name}` must say where it is stored, not its value."
        fix = "Write `{source: env, key: VARIABLE}` or `{source: file, path: PATH}`."
        return diagnostics.add(code, node.key_span, detail, fix)


_EGRESS = Block(
    {
        "to": Key(_SINK, "What may receive the secret.", required=True),
        "host": Key(String(), "The one host to which it may be sent."),
        "host_from_self": Key(Boolean(), "The secret is itself the URL."),
    },
    build=_build_egress,
)
_SECRET = _SecretBlock(
    {
        "source": Key(OneOf("env", "file", "vault"), "Where the value is stored.", required=True),
        "key": Key(String(), "The name of the environment variable."),
        "path": Key(String(), "The path of the file."),
        "egress": Key(Converted(ListOf(_EGRESS), tuple), "Where the secret may be sent."),
    },
    one_of=("key", "path"),
    build=_build_secret,
)


def build_input_block(type_parser: NodeParser) -> Block:
    """Return the parser of one input declaration. The two source forms differ in their `type_parser`."""
    return Block(
        {
            "type": Key(type_parser, "Its type, such as `string` or `{array: integer}`.", required=True),
            "required": Key(Boolean(), "Whether the caller must provide it."),
            "default": Key(LiteralData(), "Its value when the caller provides none."),
            "description": _DESCRIPTION,
        },
        allow_incomplete=True,
        build=lambda type=None, **fields: Input(type=type, **fields),
    ).with_fix(suggest_input_declaration)


def build_outputs_key(type_parser: NodeParser) -> Key:
    """Return the declaration of `outputs`. The two source forms differ in their `type_parser`."""
    long_form = Block(
        {
            "value": Key(TemplatedData(), "The value.", required=True),
            "type": Key(type_parser, "Its type."),
            "description": _DESCRIPTION,
        },
        build=Output,
    )
    short_form = Converted(TemplatedData(), lambda value: Output(value=value))
    return Key(MapOf(LongOrShortForm(("value",), long_form, short_form)), "What the run returns.")


_CONSTANT = LongOrShortForm(
    ("type", "value"),
    Block({"type": Key(TYPE, "Its type."), "value": Key(LiteralData(), "Its value."), "description": _DESCRIPTION}),
    Converted(LiteralData(), lambda value: {"value": value}),
)
_SEEDED = Block({"seeded": Key(Number(0, 2**64 - 1), "The seed.", required=True)})
_RUN = Block(
    {
        "entropy": Key(
            ByType("`ambient`, `none` or `{seeded: N}`", {str: OneOf("ambient", "none"), dict: _SEEDED}),
            "The source of randomness.",
        ),
        "clock": Key(OneOf("system", "virtual"), "The source of time."),
        **ROUTE_KEYS,
    }
)

WORKFLOW = Block(
    {
        "nika": Key(WORKFLOW_NAME, "The workflow's name.", required=True, code="NIKA-PARSE-003"),
        "model": Key(ModelNames(TEMPLATE), "The default model, as `provider/name`, or a list in fallback order."),
        "inputs": Key(
            MapOf(build_input_block(TYPE), placeholder=Input(type=None)), "Values that the caller may provide."
        ),
        "const": Key(MapOf(_CONSTANT), "Constants."),
        "secrets": Key(
            MapOf(_SECRET, code="NIKA-PARSE-014", placeholder=Secret("env", "")), "Where each secret is stored."
        ),
        "permits": Key(PERMITS, "Everything that the workflow may access."),
        "run": Key(_RUN, "Randomness, time, and the route to the models."),
        "fence": Key(WORKFLOW_FENCE, "Budgets, filters and supervisors for the whole run.", is_extension=True),
        "tasks": Key(TASKS, "The tasks, by name.", required=True),
        "outputs": build_outputs_key(TYPE),
    },
    missing_key_code="NIKA-PARSE-002",
    allow_incomplete=True,
    retired={
        "workflow": RetiredKey("NIKA-PARSE-005", "The name goes in `nika:`."),
        "description": RetiredKey("NIKA-PARSE-005", "Make it a comment."),
        "vars": RetiredKey("NIKA-VALUES-001", "Put what a caller may set in `inputs:`, and fixed values in `const:`."),
        "env": RetiredKey(
            "NIKA-VALUES-002", "Put fixed values in `const:`, and a program's variables in its `exec.env`."
        ),
        "config": RetiredKey("NIKA-PARSE-005", "Write `inputs:` that have a `default`."),
        "types": RetiredKey("NIKA-PARSE-005", "Write each type where it is used."),
        "policy": RetiredKey("NIKA-PARSE-005", "List what the workflow may access in `permits:`."),
    },
)


def build_workflow_schema() -> dict[str, Any]:
    """Return the JSON Schema of the map form, for editors."""
    json_schema: dict[str, Any] = {"title": "Nika workflow", **WORKFLOW.build_schema()}
    json_schema["properties"]["tasks"] |= {"minProperties": 1, "propertyNames": {"pattern": f"^{TASK_NAME_PATTERN}$"}}
    return json_schema
