"""Validates and applies the run options that name tasks."""

from nika.application.options import Options
from nika.engine.directives import find_address_error, find_directive_error, find_skip_error
from nika.errors import UsageError
from nika.language.model import Workflow
from nika.trace.checkpoint import Checkpoint
from nika.trace.unit_key import UnitKey

_RESUME_FLAGS = {
    "from_task": "--from",
    "answers": "--answer",
    "retry_items": "--retry-items",
    "retry_interrupted": "--retry-interrupted",
    "confirm_interrupted": "--confirm-interrupted",
    "accept_changes": "--accept-changes",
}


def parse_address(workflow: Workflow, flag: str, address: str) -> UnitKey:
    """Return the unit of `workflow` that `address`, the value of `flag`, names. Raises UsageError if there is none."""
    if error := find_address_error(workflow, address):
        raise UsageError("NIKA-USAGE-001", f"{flag}: {_end_sentence(error)}")
    return UnitKey.parse(address)


def validate_task_options(workflow: Workflow, options: Options, *, is_resume: bool) -> None:
    """Raise UsageError if `task` or `from_task` names no whole task, or if an option needs a missing `resume`."""
    for flag, address in (("--task", options.get("task")), ("--from", options.get("from_task"))):
        if address is None:
            continue
        path = parse_address(workflow, flag, address)
        if path != path.strip_items_only() or (flag == "--task" and len(path) > 1):
            message = f"{flag} takes a whole task of the workflow, and `{address}` is a part of one."
            raise UsageError("NIKA-USAGE-001", message)
    for option, flag in _RESUME_FLAGS.items():
        if options.get(option) and not is_resume:
            raise UsageError("NIKA-USAGE-001", f"{flag} requires --resume, such as `--resume last`.")


def apply_directive_options(workflow: Workflow, options: Options, checkpoint: Checkpoint) -> None:
    """Add `skip` and `pause_before` to `checkpoint`, and drop the earlier skips that `workflow` no longer allows.

    Raises:
        UsageError: An option names no task, or one that it may not apply to.
    """
    checkpoint.skips = [key for key in checkpoint.skips if not find_skip_error(workflow, key)]
    for directive, addresses, targets in (
        ("skip", options.get("skip", ()), checkpoint.skips),
        ("pause-before", options.get("pause_before", ()), checkpoint.breakpoints),
    ):
        for address in addresses:
            target = parse_address(workflow, f"--{directive}", address)
            if error := find_directive_error(workflow, directive, address):
                raise UsageError("NIKA-FENCE-004", f"--{directive}: {_end_sentence(error)}")
            if target not in targets:
                targets.append(target)


def _end_sentence(message: str) -> str:
    return message if message.endswith("?") else f"{message}."
