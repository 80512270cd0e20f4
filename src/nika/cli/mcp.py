"""`nika mcp`: serves an assistant on standard input and output."""

import argparse
import math
import os
import signal
import sys
from typing import TYPE_CHECKING

from nika.cli.exit_status import ExitStatus
from nika.errors import UsageError

if TYPE_CHECKING:
    from nika.mcp_server.server import McpServer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--project", metavar="DIR", help="the project directory; by default, the working directory")
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")
    parser.add_argument("--max-cost-usd", type=float, metavar="USD", help="the budget of each run that it starts")


def run(args: argparse.Namespace) -> int:
    import asyncio

    from nika.application.project_directory import ProjectDirectory
    from nika.application.service import WorkflowService
    from nika.mcp_server.server import McpServer

    if args.max_cost_usd is not None and not 0 <= args.max_cost_usd < math.inf:
        raise UsageError("NIKA-USAGE-001", f"--max-cost-usd must be zero or more, and is {args.max_cost_usd}.")
    project = ProjectDirectory(args.project, args.config)
    project.load_settings()  # reports invalid settings now, instead of at the first call
    server = McpServer(WorkflowService(project), args.max_cost_usd)
    print(f"Serving {project.root} over MCP, on standard input and output.", file=sys.stderr)
    asyncio.run(_serve_until_stopped(server))
    return ExitStatus.OK


async def _serve_until_stopped(server: McpServer) -> None:
    """Serve until standard input closes or a signal arrives, then close `server`."""
    import asyncio

    signal_received = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, signal_received.set)
    server_task = asyncio.create_task(server.serve_stdio())
    await asyncio.wait((server_task, asyncio.create_task(signal_received.wait())), return_when=asyncio.FIRST_COMPLETED)
    await server.aclose()
    if not server_task.done():
        # The SDK's thread is blocked on standard input, and a normal exit would join it.
        os._exit(ExitStatus.INTERRUPTED)
    server_task.result()
