"""The command blocklist, and argument injection that would make a permitted program run another."""

from collections.abc import Iterator

from nika.audit.constant_evaluator import UNKNOWN_TEXT
from nika.audit.context import AnalysisContext
from nika.audit.effective_permits import get_task_permits
from nika.audit.template_fields import KeyPath
from nika.errors import NikaError
from nika.language.commands import (
    get_argument_injection_reason,
    get_blocked_command_reason,
    get_unportable_command_reason,
)
from nika.language.findings import Finding
from nika.language.model import Agent, Exec, Task
from nika.language.shell import VALUE_PLACEHOLDER, quote_placeholders
from nika.language.templates import TemplatedValue
from nika.language.yaml_tree import find_span


def check_commands(context: AnalysisContext) -> Iterator[Finding]:
    """Report blocked commands, shell text whose values cannot be quoted, and input defaults that inject options."""
    for task in context.workflow.tasks.values():
        verb = task.verb
        if isinstance(verb, Agent):
            for name, argv in verb.commands.items():
                yield from _report_blocked(task, get_blocked_command_reason(argv), ("agent", "commands", name))
        elif isinstance(verb, Exec) and verb.shell is not None:
            yield from _check_shell(context, task, verb.shell)
        elif isinstance(verb, Exec) and isinstance(verb.command, list):
            constant_argv = [_evaluate_constant_text(context, task, word) for word in verb.command]
            denial_reason = get_blocked_command_reason(constant_argv)
            if context.portable and not denial_reason:
                denial_reason = get_unportable_command_reason(constant_argv)
            yield from _report_blocked(task, denial_reason, ("exec", "command"))
            yield from _check_argument_injection(context, task, verb.command, constant_argv)


def _evaluate_constant_text(context: AnalysisContext, task: Task, value: TemplatedValue) -> str:
    """Return the text that the author wrote, constants included, with UNKNOWN_TEXT for everything else."""
    data = context.constant_evaluator.evaluate_value(task, value)
    return str(data) if isinstance(data, str | int) else UNKNOWN_TEXT


def _check_shell(context: AnalysisContext, task: Task, shell: TemplatedValue) -> Iterator[Finding]:
    key_path = ("exec", "shell" if context.workflow.form == "map" else "command")
    script = _evaluate_constant_text(context, task, shell)
    yield from _report_blocked(task, get_blocked_command_reason(script), key_path)
    try:
        quote_placeholders(script.replace(UNKNOWN_TEXT, VALUE_PLACEHOLDER))
    except NikaError as error:
        yield Finding(error.code, error.message, find_span(task.node, *key_path), task.name)


def _report_blocked(task: Task, denial_reason: str | None, key_path: KeyPath) -> Iterator[Finding]:
    if denial_reason:
        detail = f"This command is on the blocklist: {denial_reason.replace(UNKNOWN_TEXT, '…')}."
        yield Finding(
            "NIKA-SEC-001", detail, find_span(task.node, *key_path), task.name, "Do this outside the workflow."
        )


def _check_argument_injection(
    context: AnalysisContext, task: Task, command: list[TemplatedValue], constant_argv: list[str]
) -> Iterator[Finding]:
    lifted_sources = {lift.source for lift in task.lifts}
    for index in range(1, len(command)):
        if UNKNOWN_TEXT not in constant_argv[index]:
            continue
        argument = context.default_evaluator.evaluate_value(task, command[index])
        if not isinstance(argument, str):
            continue
        inputs = (source for source in context.data_flow.find_sources(task, command[index]) if source.root == "inputs")
        tainted = next((source for source in inputs if lifted_sources.isdisjoint(source.steps)), None)
        permits = get_task_permits(context, task)
        if tainted and (
            denial_reason := get_argument_injection_reason([constant_argv[0], argument], [False, True], permits)
        ):
            path = " → ".join([*tainted.steps, f"command[{index}]"])
            yield Finding("NIKA-AUTH-008", f"{path}: {denial_reason}.", tainted.span, task.name)
