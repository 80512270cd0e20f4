"""Declares the keys that select a model and the route to it: `model`, `access` and `reasoning`."""

from typing import Any

from msgspec.structs import replace

from nika.language.expressions.syntax_tree import Reference
from nika.language.model import Reasoning, Route
from nika.language.parser.blocks import Block, Key
from nika.language.parser.diagnostics import DiagnosticCollector
from nika.language.parser.node_parsers import ByType, Converted, ListOf, NodeParser, OneOf, String
from nika.language.routes import ROUTE_NAME_PATTERN
from nika.language.templates import Template
from nika.language.yaml_tree import Node

_MAX_ALTERNATIVES = 4
_NO_TEMPLATE = r"(?![\s\S]*\$\{\{)"


class ModelNames(ByType):
    """One model, or a list of models in fallback order. `name_parser` accepts each name."""

    def __init__(self, name_parser: NodeParser) -> None:
        names = ListOf(name_parser, "a list of one or more models", allow_empty=False)
        super().__init__("`provider/name`, or a list of such names", {str: name_parser, list: names})

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is list:
            diagnostics.check_portability(node.span, "A list of models")
        return super().parse_node(node, name, code, diagnostics)


def _build_route(**fields: Any) -> Route:
    if not fields:
        raise ValueError("at least one key is required")
    if "profile" in fields and fields.setdefault("protocol", "acp") != "acp":
        raise ValueError("`profile` belongs to an agent application, so it excludes `protocol: api`")
    return Route(**fields)


def _build_alternative(**fields: Any) -> Route:
    alternative = _build_route(**fields)
    if alternative.protocol is None:
        raise ValueError("`protocol` is required")
    return alternative


def _build_access(**fields: Any) -> Route:
    route = _build_route(**fields)
    if isinstance(route.via, Template):
        reference = route.via.sole_expression
        if not (isinstance(reference, Reference) and reference.root == "inputs" and len(reference.path) == 1):
            raise ValueError("`via` must be a name, or exactly `${{ inputs.NAME }}`")
        if route.protocol is None:
            raise ValueError("a `via` that reads an input requires `protocol`")
    if route.fallback:
        _validate_alternatives(route)
    return route


def _validate_alternatives(route: Route) -> None:
    if route.via is None or route.protocol is None:
        raise ValueError("a `fallback` list requires `via` and `protocol` beside it")
    if len(route.fallback) > _MAX_ALTERNATIVES:
        raise ValueError(f"`fallback` takes at most {_MAX_ALTERNATIVES} routes, and has {len(route.fallback)}")
    earlier_routes = [replace(route, fallback=())]
    for index, alternative in enumerate(route.fallback):
        if alternative.protocol != route.protocol:
            raise ValueError(f"`fallback[{index}]` must also have `protocol: {route.protocol}`")
        if alternative in earlier_routes:
            raise ValueError(f"`fallback[{index}]` repeats an earlier route")
        earlier_routes.append(alternative)


_ROUTE_NAME = String("a kebab-case name such as `openai`", ROUTE_NAME_PATTERN)
_EFFORT = String("a literal value such as `high`", rf"{_NO_TEMPLATE}\S(?:[\s\S]*\S)?")
_REASONING = Key(
    Block({"effort": Key(_EFFORT, "The provider's own name for the effort level.", required=True)}, build=Reasoning),
    "The reasoning effort to request.",
)
_COMMON_ROUTE_KEYS = {
    "protocol": Key(OneOf("api", "acp"), "`api` is the provider's API. This engine does not run `acp`."),
    "service_tier": Key(OneOf("standard", "fast"), "The serving speed. This engine does not run it."),
    "profile": Key(_ROUTE_NAME, "A profile of an agent application, for `protocol: acp`."),
}
_ALTERNATIVE = Block(
    {
        "via": Key(_ROUTE_NAME, "The provider.", required=True),
        **_COMMON_ROUTE_KEYS,
        "model": Key(String("a literal `provider/name`", rf"{_NO_TEMPLATE}[\s\S]+"), "This route's model."),
        "reasoning": _REASONING,
    },
    build=_build_alternative,
)
_FALLBACK = ByType(
    "`none`, or a list of routes",
    {
        str: Converted(OneOf("none"), lambda _: ()),
        list: Converted(ListOf(_ALTERNATIVE, "a list of one or more routes", allow_empty=False), tuple),
    },
)
_VIA = String(
    "a kebab-case name such as `openai`, or `${{ inputs.NAME }}`",
    rf"{ROUTE_NAME_PATTERN}|\$\{{\{{.*\}}\}}",
    is_template=True,
)
_ACCESS = Block(
    {
        "via": Key(_VIA, "The provider, or an input that selects it."),
        **_COMMON_ROUTE_KEYS,
        "fallback": Key(_FALLBACK, "The routes that take over, in order, when the previous one served nothing."),
    },
    build=_build_access,
)
ROUTE_KEYS = {"access": Key(_ACCESS, "How the model is reached."), "reasoning": _REASONING}
