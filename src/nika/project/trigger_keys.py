"""Parses `triggers` in `nika.yaml`, and the specification's `arm` list, into `Trigger` values."""

import os
import re
from typing import Any

from nika.errors import NikaError
from nika.language.durations import parse_duration
from nika.language.parser.blocks import Block, Key
from nika.language.parser.diagnostics import INVALID, DiagnosticCollector
from nika.language.parser.node_parsers import (
    Boolean,
    ByType,
    Converted,
    Deferred,
    ListOf,
    MapOf,
    Number,
    OneOf,
    OrTemplate,
    String,
    TemplatedCollection,
)
from nika.language.templates import iter_references, parse_template
from nika.language.yaml_tree import Node
from nika.project.triggers import FilePattern, MissedPolicy, OverlapPolicy, Schedule, Trigger, TriggerSource, Webhook

_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_DEFAULT_SETTLE_SECONDS = 2.0
_MAX_CONCURRENCY = 256
_MAX_BODY_BYTES = 32 << 20
_SOURCE_KEYS = ("schedule", "webhook", "files")
_SOURCES_BY_OPTION = {
    **dict.fromkeys(("timezone", "missed", "overlap"), ("schedule",)),
    "settle": ("files",),
    "concurrency": ("webhook", "files"),
}
_POLICIES_BY_ARM_NAME = {
    "sauter": MissedPolicy.SKIP,
    "rattraper": MissedPolicy.LATEST,
    "rattraper-une-fois": MissedPolicy.COMBINE,
}


def _parse_cron(text: str) -> str:
    from nika.project.cron import parse_cron

    return parse_cron(text)


def _parse_timezone(name: str) -> str:
    from nika.project.cron import parse_timezone

    return parse_timezone(name)


def _parse_cadence(text: str) -> dict[str, str]:
    if match := re.fullmatch(r"TZ=(\S+)\s+(.*)", text.strip()):
        return {"timezone": _parse_timezone(match[1]), "cron": _parse_cron(match[2])}
    return {"cron": _parse_cron(text)}


def _validate_file_pattern(pattern: str) -> str:
    if pattern.startswith("~"):
        raise ValueError(f"`~` is not expanded in `{pattern}`. Write the directory's full path")
    if pattern.endswith("/"):
        raise ValueError(f"`{pattern}` matches only a directory. Write `{pattern}*`")
    return pattern


_WORKFLOW = Key(String("a path", r".+"), "The workflow's path, relative to the project.", required=True)
_COST_BUDGET = Key(Number(0, is_integer_only=False), "The cost budget of each run, in US dollars.")
_WEBHOOK = Block(
    {
        "secret_env": Key(
            String("the name of an environment variable", r"[A-Za-z_][A-Za-z0-9_]*"),
            "The environment variable that holds the secret.",
            required=True,
        ),
        "max_body_bytes": Key(Number(1, _MAX_BODY_BYTES), "The maximum size of a body; 1 MiB by default."),
    },
    build=Webhook,
)
_TRIGGER = Block(
    {
        "workflow": _WORKFLOW,
        "schedule": Key(Converted(String("a cron expression"), _parse_cron), "A cron expression."),
        "timezone": Key(Converted(String(), _parse_timezone), "The schedule's time zone; UTC by default."),
        "missed": Key(
            Converted(OneOf("skip", "latest", "all"), MissedPolicy),
            "Which of the times that passed while no server ran still start a run; `latest` by default.",
        ),
        "overlap": Key(
            Converted(OneOf("skip", "queue"), OverlapPolicy),
            "What becomes of a time at which the previous run has not ended; `skip` by default.",
        ),
        "webhook": Key(_WEBHOOK, "Starts a run for each `POST /hooks/NAME`."),
        "files": Key(
            Converted(String("a glob pattern", r"[^\0]+"), _validate_file_pattern),
            "Starts a run for each new content of a file that matches this pattern.",
        ),
        "settle": Key(
            Converted(String("a duration such as `10s`"), parse_duration),
            "How long a file must stay unchanged; `2s` by default.",
        ),
        "when": Key(OrTemplate(Boolean()), "A run starts only if this is true."),
        "inputs": Key(TemplatedCollection(dict), "The workflow's inputs, which may read `trigger.*`."),
        "max_cost_usd": _COST_BUDGET,
        "concurrency": Key(Number(1, _MAX_CONCURRENCY), "The maximum number of concurrent runs; 4 by default."),
        "max_queued": Key(Number(1), "The maximum number of unfinished deliveries; 100,000 by default."),
    },
    one_of=_SOURCE_KEYS,
)
_ARM_MISSED = ByType(
    "`sauter`, `rattraper`, `rattraper-une-fois` or `{rattraper: N}`",
    {
        str: Converted(OneOf(*_POLICIES_BY_ARM_NAME), lambda name: {"missed": _POLICIES_BY_ARM_NAME[name]}),
        dict: Block(
            {"rattraper": Key(Number(1), "The maximum number of missed times that run.", required=True)},
            build=lambda rattraper: {"missed": MissedPolicy.ALL, "max_missed_runs": rattraper},
        ),
    },
)
_ARM_ENTRY = Block(
    {
        "workflow": _WORKFLOW,
        "cadence": Key(Converted(String(), _parse_cadence), "`TZ=ZONE` and a cron expression.", required=True),
        "plafond": _COST_BUDGET,
        "manqué": Key(_ARM_MISSED, "What becomes of missed times, such as `rattraper`.", required=True),
    }
)

TRIGGER_KEYS = {
    "triggers": Key(Deferred(MapOf(_TRIGGER)), "Schedules, webhooks and file patterns that start runs, by name."),
    "arm": Key(Deferred(ListOf(_ARM_ENTRY)), "Schedules in the specification's form."),
}


class _TemplateCollector(DiagnosticCollector):
    """Parses templates, which no other part of `nika.yaml` has."""

    def parse_node_template(self, text: str, node: Node) -> Any:
        try:
            return parse_template(text, node.span, node.source)
        except NikaError as error:
            return self.add(error.code, node.span, error.message)


def parse_triggers(triggers: Node | None, arm: Node | None, diagnostics: DiagnosticCollector) -> dict[str, Trigger]:
    """Return the valid entries of the nodes `triggers` and `arm` by name, and add each error to `diagnostics`."""
    collector = _TemplateCollector()
    parsed_triggers: dict[str, Trigger] = {}
    for name, node in _parse_collection(MapOf(Deferred(_TRIGGER)), triggers, "triggers", collector).items():
        if not re.fullmatch(_NAME_PATTERN, name):
            collector.add("", node.key_span, f"`{name}` cannot name a trigger.", "Use letters, digits, `-` and `_`.")
        if (values := _TRIGGER.parse_node(node, name, "", collector)) is not INVALID:
            parsed_triggers[name] = _build_trigger(name, node, values, collector)
    for node in _parse_collection(ListOf(Deferred(_ARM_ENTRY)), arm, "arm", collector):
        if (values := _ARM_ENTRY.parse_node(node, "arm", "", collector)) is not INVALID:
            name = _derive_name(values["workflow"], parsed_triggers)
            parsed_triggers[name] = Trigger(
                name=name,
                workflow=values["workflow"],
                source=Schedule(**values["cadence"], **values["manqué"]),
                node=node,
                max_cost_usd=values.get("plafond"),
                concurrency=1,
            )
    diagnostics.findings += collector.findings
    return parsed_triggers


def _parse_collection(parser: MapOf | ListOf, node: Node | None, name: str, diagnostics: DiagnosticCollector) -> Any:
    """Return the child nodes of `node`; an empty mapping if it is absent, has no value or is invalid."""
    children = {} if node is None or node.value is None else parser.parse_node(node, name, "", diagnostics)
    return {} if children is INVALID else children


def _build_trigger(name: str, node: Node, values: dict[str, Any], diagnostics: DiagnosticCollector) -> Trigger:
    for option, source_keys in _SOURCES_BY_OPTION.items():
        if option in values and values.keys().isdisjoint(source_keys):
            detail = f"`{option}` applies only to a trigger with `{'` or `'.join(source_keys)}`."
            diagnostics.add("", (node.get(option) or node).key_span, detail, "Remove it.")
            del values[option]
    source = _pop_source(values)
    if isinstance(source, Schedule):
        values["concurrency"] = 1
    trigger = Trigger(name=name, source=source, node=node, **values)
    _check_references(trigger, diagnostics)
    return trigger


def _pop_source(values: dict[str, Any]) -> TriggerSource:
    """Remove the keys that describe the source from `values`, and return that source."""
    if "schedule" in values:
        options = {key: values.pop(key) for key in ("timezone", "missed", "overlap") if key in values}
        return Schedule(cron=values.pop("schedule"), **options)
    if "files" in values:
        return FilePattern(pattern=values.pop("files"), settle_seconds=values.pop("settle", _DEFAULT_SETTLE_SECONDS))
    webhook: Webhook = values.pop("webhook")
    return webhook


def _check_references(trigger: Trigger, diagnostics: DiagnosticCollector) -> None:
    value_names = trigger.source.value_names
    for reference in iter_references((trigger.when, trigger.inputs)):
        if reference.root != "trigger" or (reference.path and reference.path[0] not in value_names):
            alternatives = ", ".join(f"`trigger.{name}`" for name in value_names)
            detail = f"`{reference}` has no value in a `{trigger.source.kind}` trigger."
            diagnostics.add("", reference.span, detail, f"It can read {alternatives}.")


def _derive_name(workflow_path: str, triggers: dict[str, Trigger]) -> str:
    """Return the workflow's file name without its suffix, with a number if one of `triggers` has that name."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(workflow_path).partition(".nika")[0]).strip("-") or "arm"
    name, number = stem, 1
    while name in triggers:
        number += 1
        name = f"{stem}-{number}"
    return name
