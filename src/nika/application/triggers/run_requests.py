"""Evaluates a trigger's `when` and `inputs` for the payload of a delivery."""

from datetime import datetime
from typing import Any

from nika.application.backend import RunRequest
from nika.application.options import Options
from nika.engine.clock import format_run_time
from nika.errors import NikaError, UsageError
from nika.language.templates import render_value
from nika.language.value_types import describe_value_type
from nika.project.settings import Project
from nika.project.triggers import FilePattern, Schedule, Trigger, Webhook
from nika.storage.deliveries import Payload

INVALID_DELIVERY_CODE = "NIKA-TRIGGER-004"


def build_manual_payload(trigger: Trigger, now: datetime, body: Any = None, path: str | None = None) -> Payload:
    """Return the payload with which a person fires `trigger`.

    Raises:
        UsageError: `body` is given for a trigger that is no webhook, or `path` does not go with a file trigger.
    """
    source = trigger.source
    for name, value, source_type in (("body", body, Webhook), ("path", path, FilePattern)):
        if value is not None and not isinstance(source, source_type):
            raise UsageError("NIKA-USAGE-001", f"`{trigger.name}` is a `{source.kind}` trigger, and takes no {name}.")
    match source:
        case Schedule():
            return Payload(values={"scheduled_for": format_run_time(now)})
        case Webhook():
            return Payload(values={"body": {} if body is None else body, "headers": {}, "query": {}})
        case FilePattern() if path:
            return Payload(values={"path": path})
    raise UsageError("NIKA-USAGE-001", f"`{trigger.name}` needs the path of a file. Give it with --path or as `path`.")


def build_run_request(trigger: Trigger, payload: Payload, settings: Project) -> RunRequest | None:
    """Return the run that `payload` starts under `settings`, or None if the trigger's `when` is false.

    Raises:
        UsageError: An expression fails, or `when` is not a boolean.
    """
    scope = {"trigger": {"name": trigger.name, **payload.values}}
    try:
        is_selected = render_value(trigger.when, scope)
        inputs = render_value(trigger.inputs, scope) if is_selected is True else {}
    except NikaError as error:
        raise UsageError(INVALID_DELIVERY_CODE, f"in trigger `{trigger.name}`, {error.message}") from None
    if not isinstance(is_selected, bool):
        message = (
            f"the `when` of trigger `{trigger.name}` must be a boolean, and is {describe_value_type(is_selected)}."
        )
        raise UsageError(INVALID_DELIVERY_CODE, message)
    options: Options = {
        "inputs": inputs,
        "max_cost_usd": trigger.max_cost_usd,
        "scheduled_for": payload.values.get("scheduled_for"),
        "missed": payload.missed,
    }
    return RunRequest(trigger.workflow, options, settings=settings) if is_selected else None
