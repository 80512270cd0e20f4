"""`nika triggers`: lists the project's triggers and their deliveries, and fires one by hand."""

import argparse
import os
import sys
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from nika.application.project_directory import ProjectDirectory
from nika.application.triggers.history import describe_deliveries, describe_triggers
from nika.application.triggers.run_requests import build_manual_payload, build_run_request
from nika.application.triggers.validation import validate_triggers
from nika.application.triggers.webhooks import parse_body
from nika.cli.cluster_flags import add_cluster_flags, create_backend
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import sanitize_text
from nika.cli.run_session import RunSession
from nika.cli.summary import print_json
from nika.cli.tables import print_table
from nika.cli.trust import call_with_trust
from nika.errors import UsageError
from nika.project.settings import SETTINGS_FILE, Project
from nika.project.triggers import Trigger
from nika.storage.delivery_queue import DeliveryQueue

_HISTORY_LIMIT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list with one object for each trigger")
    parser.add_argument("--config", metavar="DIR", help="take settings and triggers from this directory")
    parser.set_defaults(action=_list_triggers)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")

    def add_action(name: str, description: str, action: object) -> argparse.ArgumentParser:
        action_parser = actions.add_parser(name, help=description, description=description)
        action_parser.add_argument("name", metavar="NAME", help="a trigger")
        action_parser.add_argument("--config", metavar="DIR", default=argparse.SUPPRESS, help="as above")
        action_parser.set_defaults(action=action)
        return action_parser

    fire = add_action("fire", "Run a trigger's workflow now, in this terminal", _fire_trigger)
    fire.add_argument("--body", metavar="JSON", help="for a webhook, trigger.body; @FILE reads it from a file")
    fire.add_argument("--path", metavar="FILE", help="for a file trigger, trigger.path")
    add_cluster_flags(fire)
    history = add_action("history", f"List a trigger's latest {_HISTORY_LIMIT} deliveries", _list_deliveries)
    history.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print a list of objects")
    add_action("retry", "Queue a trigger's refused deliveries again", _retry_refused)


def run(args: argparse.Namespace) -> int:
    return int(args.action(args, ProjectDirectory(config=args.config)))


def _list_triggers(args: argparse.Namespace, project: ProjectDirectory) -> int:
    settings = project.load_settings()
    triggers = describe_triggers(settings, datetime.now(UTC))
    if args.json:
        print_json(triggers)
    elif triggers:
        _print_triggers(triggers)
    else:
        print(f"No triggers. Declare them under `triggers:` in {SETTINGS_FILE}.")
    validate_triggers(settings.triggers.values(), project, settings, for_server=False)
    if triggers and not settings.trusted:
        print("These triggers fire only after `nika trust`.", file=sys.stderr)
    return ExitStatus.OK


def _print_triggers(triggers: list[dict[str, Any]]) -> None:
    rows = [["NAME", "WORKFLOW", "SOURCE", "UNFINISHED", "LAST", "NEXT"]]
    notes = []
    for trigger in triggers:
        name, last = trigger["name"], trigger["last"]
        last_text, next_text = f"{last['state']} {last['time']}" if last else "-", " ".join(trigger["next"]) or "-"
        rows.append([name, trigger["workflow"], trigger["source"], f"{trigger['unfinished']:,}", last_text, next_text])
        if trigger["waiting"]:
            notes.append(f"`{name}` is waiting: {trigger['waiting']}")
        elif last and last["message"]:
            notes.append(f"The last delivery of `{name}` is {last['state']}: {last['message']}")
    print_table(rows)
    for note in notes:
        print(sanitize_text(note))


def _list_deliveries(args: argparse.Namespace, project: ProjectDirectory) -> int:
    trigger = project.load_settings().get_trigger(args.name)
    deliveries = describe_deliveries(project.store, trigger, _HISTORY_LIMIT)["deliveries"]
    if args.json:
        print_json(deliveries)
    elif deliveries:
        columns = ("id", "time", "state", "run", "message")
        rows = ([" ".join(str(delivery[column] or "-").split()) for column in columns] for delivery in deliveries)
        print_table([[column.upper() for column in columns], *rows])
    else:
        print(f"`{trigger.name}` has had no delivery.")
    return ExitStatus.OK


def _retry_refused(args: argparse.Namespace, project: ProjectDirectory) -> int:
    trigger = project.load_settings().get_trigger(args.name)
    with closing(DeliveryQueue(project.store)) as queue, queue.begin_transaction():
        delivery_count = queue.requeue_refused(trigger.name)
    print(f"Refused deliveries of `{trigger.name}` that are queued again for `nika serve`: {delivery_count:,}.")
    return ExitStatus.OK


def _fire_trigger(args: argparse.Namespace, project: ProjectDirectory) -> int:
    trigger, settings = call_with_trust(lambda: _load_trigger(project, args.name))
    now = datetime.now(UTC)
    if args.path is not None and not os.path.isfile(args.path):
        raise UsageError("NIKA-USAGE-002", f"--path must name a file, and there is no file `{args.path}`.")
    payload = build_manual_payload(trigger, now, _read_body(args.body), args.path)
    try:
        request = build_run_request(trigger, payload, settings)
    except UsageError as error:
        if payload.values.get("body") == {}:
            raise UsageError(error.code, f"{error.message} Give a body with --body JSON or --body @FILE.") from None
        raise
    if request is None:
        print(f"The `when` of `{trigger.name}` is false, so no run started.", file=sys.stderr)
        return ExitStatus.OK
    session = RunSession({**request.options, "config": args.config}, create_backend(args))
    exit_status = session.run_workflow(request.path)
    if result := session.result:
        with closing(DeliveryQueue(project.store)) as queue, queue.begin_transaction():
            queue.add_manual_run(trigger.name, now, result.id, result.state)
    return exit_status


def _load_trigger(project: ProjectDirectory, name: str) -> tuple[Trigger, Project]:
    settings = project.load_settings()
    trigger = settings.get_trigger(name)
    validate_triggers([trigger], project, settings, for_server=False)
    settings.require_trust(triggers=[name])
    return trigger, settings


def _read_body(text: str | None) -> Any:
    if text is None:
        return None
    if not text.startswith("@"):
        return parse_body(os.fsencode(text), "application/json")
    with open(text.removeprefix("@"), "rb") as file:
        return parse_body(file.read(), "application/json")
