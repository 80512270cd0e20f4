"""`nika serve`: the web page, its JSON API and the triggers, for the project in the working directory."""

import argparse
import os
import re
import sys

from nika.application.project_directory import DEFAULT_PORT, ProjectDirectory
from nika.catalog.formatting import format_names
from nika.cli.cluster_flags import add_cluster_flags, create_backend
from nika.cli.exit_status import ExitStatus
from nika.errors import UsageError, build_missing_extra_error

TOKEN_VARIABLE = "NIKA_SERVE_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, metavar="N", help="0 selects a free port (default: %(default)s)"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", metavar="ADDRESS", help="the address to listen on (default: %(default)s)"
    )
    parser.add_argument(
        "--origin", action="append", default=[], metavar="URL", help="also accept this origin, such as a proxy's"
    )
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    try:
        from nika.web.server import create_listener, run_server
    except ModuleNotFoundError:
        raise build_missing_extra_error("web") from None
    from nika.application.alerts import read_alert_url
    from nika.application.service import WorkflowService
    from nika.application.triggers.server import TriggerServer
    from nika.cli.trust import call_with_trust
    from nika.web.access import LOOPBACK_HOSTS, build_access_policy

    service = WorkflowService(ProjectDirectory(config=args.config), create_backend(args))
    triggers = call_with_trust(lambda: TriggerServer(service))
    if alerts := triggers.settings.current.alerts:
        read_alert_url(alerts)  # a missing URL is reported now, and not at the first failure
    policy = build_access_policy(_take_token(), args.host, args.origin)
    with create_listener(args.host, args.port) as listener:
        host = f"[{args.host}]" if ":" in args.host else args.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        service.project.page_url = args.origin[0] if args.origin else address
        print(f"{address}/?token={policy.token}", flush=True)
        print("Open this URL in a browser. Anyone who has it can run your workflows. Ctrl-C stops.", file=sys.stderr)
        if args.host not in LOOPBACK_HOSTS:
            print("warning: this is plain HTTP, so the token can be read on the network.", file=sys.stderr)
        if names := triggers.settings.current.triggers:
            print(f"Triggers: {format_names(names)}. `nika triggers` shows their state.", file=sys.stderr)
        run_server(service, triggers, policy, listener)
    return ExitStatus.OK


def _take_token() -> str:
    """Remove the token from the environment, so that no workflow can read it. Generate one if there is none."""
    from secrets import token_urlsafe

    token = os.environ.pop(TOKEN_VARIABLE, None) or token_urlsafe(24)
    if not re.fullmatch(r"[A-Za-z0-9_.~-]{16,}", token):
        raise UsageError("NIKA-USAGE-001", f"{TOKEN_VARIABLE} must be 16 or more letters, digits or `_.~-`.")
    return token
