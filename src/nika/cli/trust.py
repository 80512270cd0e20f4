"""`nika trust`: prints the project's privileged settings, and records that the user accepts them."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from typing import Any, TextIO

from nika.cli.confirmation import confirm
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import sanitize_text
from nika.errors import UsageError
from nika.project.settings import SETTINGS_FILE, Project, UntrustedProjectError, load_project
from nika.security.secrets import MASK

_CREDENTIAL_NAME = re.compile(r"(?i)(token|key|secret|password|passwd|credentials?|auth|authorization|cookie)s?\Z")
_VARIABLE_NAME = re.compile(r"\$\{(\w+)")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([^=&#]+)=([^&#]*)")
_URL_PASSWORD = re.compile(r"^([^/]*//[^/?#:@]*:)([^/?#]*)(?=@)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revoke", action="store_true", help="withdraw the trust")
    parser.add_argument("--config", metavar="DIR", help="trust this directory's settings, for this project's runs")


def run(args: argparse.Namespace) -> int:
    project = load_project(config=args.config)
    settings, root = project.get_privileged_settings(), sanitize_text(project.root)
    if args.revoke:
        print(f"{root} {'is no longer' if settings.revoke_trust() else 'was not'} trusted.")
        return ExitStatus.OK
    if project.mcp_error:
        raise UsageError("NIKA-USAGE-006", project.mcp_error)
    if not settings:
        print(f"{root} has no setting that needs trust.")
        return ExitStatus.OK
    _print_privileged_settings(project, sys.stdout)
    settings.record_trust()
    print(f"Trusted in {root}, until they change. `nika trust --revoke` withdraws this.")
    return ExitStatus.OK


def call_with_trust[T](action: Callable[[], T]) -> T:
    """Return the result of `action`. If it finds the project untrusted, ask on the terminal and call it once more."""
    try:
        return action()
    except UntrustedProjectError as error:
        if not (sys.stderr.isatty() and sys.stdin.isatty() and ask_for_trust(error.project)):
            raise
    return action()


def ask_for_trust(project: Project) -> bool:
    """Show the privileged settings of `project` on the terminal, and record trust if the user accepts them."""
    _print_privileged_settings(project, sys.stderr)
    if not confirm("Trust these settings, as `nika trust` does?", sys.stderr):
        return False
    project.get_privileged_settings().record_trust()
    return True


def _print_privileged_settings(project: Project, output: TextIO) -> None:
    runs_programs = not project.sandbox or project.mcp_servers
    lines = ["These settings run programs with all of your access rights:"] if runs_programs else []
    if not project.sandbox:
        lines.append(f"  sandbox: off ({SETTINGS_FILE})")
    for name, server in project.mcp_servers.items():
        lines.append(f"  MCP server `{name}` ({server.file}): {server.format_target()}")
        # `env`, `cwd`, `url` and `headers` also decide what runs, and where variables are sent.
        entry = server.entry if isinstance(server.entry, dict) else {}
        for key, value in entry.items():
            if key not in ("command", "args"):
                lines.append(f"    {key}: {_format_setting(key, value)}")
    if project.triggers:
        lines.append("These triggers start workflows with nobody watching:")
    for name, trigger in project.triggers.items():
        lines.append(f"  trigger `{name}` ({SETTINGS_FILE})")
        lines += (
            f"    {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in trigger.node.to_data().items()
        )
        if trigger.max_catch_up_runs and trigger.max_cost_usd is not None:
            lines.append(
                f"    After downtime it spends up to {trigger.max_catch_up_runs:,} × ${trigger.max_cost_usd:g}."
            )
    if variable := project.privileged_alert_variable:
        lines.append(f"`alerts` ({SETTINGS_FILE}) posts the errors and questions of runs to the URL in {variable}.")
    print(*map(sanitize_text, lines), sep="\n", file=output)


def _format_setting(key: str, value: Any) -> str:
    """Return a server's setting as JSON. Literal credentials are masked, because the output may go to a CI log."""
    if key == "url" and isinstance(value, str):
        value = _URL_PASSWORD.sub(lambda match: match[1] + _mask_literal(match[2]), value)
        value = _QUERY_PARAMETER.sub(lambda match: f"{match[1]}={_mask_if_credential(match[1], match[2])}", value)
    elif isinstance(value, dict):
        value = {name: _mask_if_credential(name, item) for name, item in value.items()}
    return json.dumps(value).replace(json.dumps(MASK).strip('"'), MASK)


def _mask_if_credential(name: str, value: Any) -> Any:
    return _mask_literal(value) if isinstance(value, str) and _CREDENTIAL_NAME.search(name) else value


def _mask_literal(value: str) -> str:
    """Keep the `${VARIABLE}` references in `value`, which say what the server receives, and mask the rest."""
    references = "".join(f"${{{name}}}" for name in _VARIABLE_NAME.findall(value))
    return value if value.removeprefix("Bearer ") == references else MASK + references
