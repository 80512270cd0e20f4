"""`nika state`: list, read and remove what workflows keep between runs."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

from nika.application.project_directory import ProjectDirectory
from nika.application.workflow_state import ProjectState, StateFile
from nika.catalog.formatting import format_count
from nika.cli.exit_status import ExitStatus
from nika.cli.summary import print_json
from nika.cli.tables import print_table
from nika.errors import UsageError
from nika.storage.item_store import StoredKey

_MAX_LISTED_KEYS = 20
_MAX_PREVIEW_BYTES = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(
        name: str, action: Callable[[ProjectState, argparse.Namespace], None], description: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(action=action)
        return subparser

    listing = add_action("ls", _list_workflows, "List the workflows that have state")
    show = add_action("show", _show_state, "Show a workflow's `once_by` keys and state files")
    remove = add_action("rm", _remove_state, "Remove a workflow's state, so that its items are handled again")
    for subparser in (show, remove):
        subparser.add_argument("workflow", metavar="WORKFLOW", help="the workflow's name")
        subparser.add_argument("--task", metavar="TASK", help="only the keys of this task")
    show.add_argument("--all", action="store_true", help=f"list every key, and not only {_MAX_LISTED_KEYS}")
    remove.add_argument("--key", metavar="KEY", help="only this key")
    remove.add_argument("--files", action="store_true", help="only the state directory")
    for subparser in (listing, show):
        subparser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    args.action(ProjectState(ProjectDirectory().store), args)
    return ExitStatus.OK


def _list_workflows(project: ProjectState, args: argparse.Namespace) -> None:
    states = project.list_workflows()
    if args.json:
        print_json(states)
    elif states:
        rows = [("WORKFLOW", "HANDLED", "CLAIMED", "FILES")]
        for state in states:
            handled, claimed = sum(task.handled for task in state.tasks), sum(task.claimed for task in state.tasks)
            rows.append((state.workflow, f"{handled:,}", f"{claimed:,}", f"{len(state.files):,}"))
        print_table(rows)
    else:
        print("No workflow has state yet.")


def _show_state(project: ProjectState, args: argparse.Namespace) -> None:
    state = project.get_workflow(args.workflow, args.task)
    keys = project.list_keys(state, args.task, None if args.all or args.json else _MAX_LISTED_KEYS)
    files = [] if args.task else state.files
    if args.json:
        print_json({"workflow": state.workflow, "keys": keys, "files": files})
        return
    if keys:
        print_table([("TASK", "KEY", "STATE", "RUN"), *map(_build_key_row, keys)])
    key_count = sum(task.handled + task.claimed for task in state.tasks if args.task in (None, task.task))
    if key_count > len(keys):
        print(f"and {key_count - len(keys):,} more, which --all lists")
    if files:
        directory = project.get_directory(state.workflow)
        print(end="\n" if keys else "")
        print_table([("FILE", "BYTES", "CONTENT"), *(_build_file_row(directory, file) for file in files)])


def _build_key_row(key: StoredKey) -> tuple[str, ...]:
    status = "claimed" if key.handled_time is None else time.strftime("handled %F %R", time.localtime(key.handled_time))
    return key.task, key.key, status, key.run_id


def _build_file_row(directory: Path, file: StateFile) -> tuple[str, ...]:
    with open(directory / file.path, "rb") as content:
        preview = " ".join(content.read(_MAX_PREVIEW_BYTES).decode(errors="replace").split())
    return file.path, f"{file.size:,}", preview + ("…" if file.size > _MAX_PREVIEW_BYTES else "")


def _remove_state(project: ProjectState, args: argparse.Namespace) -> None:
    selects_keys = args.task is not None or args.key is not None
    if args.files and selects_keys:
        raise UsageError("NIKA-USAGE-001", "--files removes no key, so it cannot be used with --task or --key.")
    state = project.get_workflow(args.workflow, args.task)
    key_count = 0 if args.files else project.remove_keys(state, args.task, args.key)
    if args.key is not None and not key_count:
        message = f"`{state.workflow}` has no key `{args.key}`. See `nika state show {state.workflow} --all`."
        raise UsageError("NIKA-USAGE-001", message)
    file_count = 0 if selects_keys else project.remove_files(state)
    print(f"Removed {format_count(key_count, 'key')} and {format_count(file_count, 'file')}.", file=sys.stderr)
