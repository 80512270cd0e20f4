"""`nika worker`: serves runs on a Temporal cluster until it receives SIGINT or SIGTERM."""

import argparse
import asyncio
import logging
import signal
import sys
import threading
from typing import TYPE_CHECKING

from nika.cli.cluster_flags import add_cluster_flags, parse_cluster_flags
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import sanitize_text
from nika.errors import NikaError, UsageError

if TYPE_CHECKING:
    from nika.temporal.cluster import Cluster

_MAX_CONCURRENCY = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_flags(parser, required=True)
    parser.add_argument("--concurrency", type=int, default=64, metavar="N", help="effects at once (default: 64)")


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.concurrency <= _MAX_CONCURRENCY:
        message = f"--concurrency must be from 1 to {_MAX_CONCURRENCY:,}, and is {args.concurrency}."
        raise UsageError("NIKA-USAGE-001", message)
    cluster = parse_cluster_flags(args)
    logger = logging.getLogger("temporalio")
    logger.addHandler(_SingleLineHandler(logging.WARNING))
    asyncio.run(_serve_runs(cluster, args.concurrency))
    return ExitStatus.OK


def _print_status(text: str) -> None:
    print(sanitize_text(text), file=sys.stderr, flush=True)


class _SingleLineHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        if isinstance(cause, NikaError):
            _print_status(f"error {cause}")
        elif not isinstance(cause, asyncio.CancelledError):
            message = record.getMessage().partition(" ({")[0]  # the SDK appends a dict of context
            _print_status(f"{message}: {cause!r}" if cause else message)


async def _serve_runs(cluster: Cluster, concurrency: int) -> None:
    from nika.temporal.worker import SHUTDOWN_TIMEOUT, run_worker

    stop = threading.Event()

    def request_stop() -> None:
        _print_status(
            f"Stopping: effects in flight get {SHUTDOWN_TIMEOUT.seconds} s to finish. A second signal ends them now."
        )
        stop.set()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)

    def report_ready() -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, request_stop)
        _print_status(f"Serving the task queue `{cluster.task_queue}` of `{cluster.namespace}` at {cluster.address}.")

    await run_worker(cluster, concurrency, stop, report_ready)
