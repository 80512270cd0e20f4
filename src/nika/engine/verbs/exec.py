"""`exec`: one process."""

from typing import Any

from nika.engine.calls.admission import record_denial
from nika.engine.calls.process import run_process
from nika.engine.context import Scope, UnitContext
from nika.engine.effects import ProcessEffect
from nika.engine.verbs.settings import build_type_error, render_text
from nika.engine.verbs.shell import build_shell_command
from nika.language.commands import get_argument_injection_reason
from nika.language.model import Exec
from nika.language.templates import Template, format_as_text, render_parts, render_value


async def run_exec(context: UnitContext, verb: Exec, scope: Scope) -> Any:
    """Render the command or shell line, run it, and return its captured output."""
    env = render_value(verb.env, scope) or {}
    if not isinstance(env, dict):
        raise build_type_error("env", env, "an object")
    env = {name: format_as_text(value) for name, value in env.items()}
    program = None
    if verb.shell is not None:
        parts = render_parts(verb.shell, scope) if isinstance(verb.shell, Template) else [(verb.shell, True)]
        argv, values = build_shell_command(parts)
        env |= values
    else:
        argv = _render_argv(context, verb, scope)
        program = argv[0]
    effect = ProcessEffect(
        argv=argv,
        cwd=render_text(verb.cwd, scope) or None,
        env=env,
        stdin=None if verb.stdin is None else render_text(verb.stdin, scope),
        capture=verb.capture,
        decode=verb.decode,
        ok_exit=verb.ok_exit,
    )
    return await run_process(context, effect, program)


def _render_argv(context: UnitContext, verb: Exec, scope: Scope) -> tuple[str, ...]:
    rendered = render_value(verb.command, scope)
    if not isinstance(rendered, list) or not rendered:
        raise build_type_error("command", rendered, "a list that starts with a program")
    argv = tuple(map(format_as_text, rendered))
    templates = verb.command if isinstance(verb.command, list) else [verb.command] * len(argv)
    is_interpolated = [
        isinstance(template, Template) and not all(is_literal for _, is_literal in render_parts(template, scope))
        for template in templates
    ]
    is_taint_lifted = any(lift.law == "taint" for lift in context.task.definition.lifts)
    if not is_taint_lifted and (
        denial_reason := get_argument_injection_reason(argv, is_interpolated, context.task.policy.permits)
    ):
        raise record_denial(context, "exec", argv[0], f"{denial_reason}.")
    return argv
