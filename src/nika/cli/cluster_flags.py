"""The flags that select a Temporal cluster, which `run`, `serve` and `worker` share."""

import argparse
from typing import TYPE_CHECKING

from nika.errors import UsageError, build_missing_extra_error

if TYPE_CHECKING:
    from nika.application.backend import RunBackend
    from nika.temporal.cluster import Cluster

_CLUSTER_OPTIONS = ("namespace", "task_queue", "tls", "tls_ca", "tls_cert", "tls_key")


def add_cluster_flags(parser: argparse.ArgumentParser, *, required: bool = False) -> argparse._ArgumentGroup:
    """Add `--temporal` and its related flags to `parser`, and return their group."""
    group = parser.add_argument_group("Temporal", "An API key is read from TEMPORAL_API_KEY, and turns TLS on.")
    group.add_argument("--temporal", required=required, metavar="HOST:PORT", help="the server")
    group.add_argument("--namespace", metavar="NAME", help="default: default")
    group.add_argument("--task-queue", metavar="NAME", help="default: nika")
    group.add_argument("--tls", action="store_true", default=None, help="use TLS, and trust the system's authorities")
    group.add_argument("--tls-ca", metavar="FILE", help="use TLS, and trust this authority")
    group.add_argument("--tls-cert", metavar="FILE", help="a client certificate, for mutual TLS")
    group.add_argument("--tls-key", metavar="FILE", help="its private key")
    return group


def parse_cluster_flags(args: argparse.Namespace) -> Cluster:
    """Return the cluster that `args` select. Raises UsageError if the `temporal` extra is not installed."""
    try:
        from nika.temporal.cluster import Cluster
    except ModuleNotFoundError:
        raise build_missing_extra_error("temporal") from None
    provided_options = {name: value for name in _CLUSTER_OPTIONS if (value := getattr(args, name)) is not None}
    return Cluster(address=args.temporal, **provided_options)


def create_backend(args: argparse.Namespace) -> RunBackend | None:
    """Return the backend that `--temporal` selects, or None to run in this process.

    Raises:
        UsageError: A related flag is given without `--temporal`, or the `temporal` extra is not installed.
    """
    if args.temporal is None:
        for name in (*_CLUSTER_OPTIONS, "attach"):
            if getattr(args, name, None) is not None:
                raise UsageError("NIKA-USAGE-001", f"--{name.replace('_', '-')} goes with --temporal HOST:PORT.")
        return None
    cluster = parse_cluster_flags(args)
    from nika.temporal.backend import TemporalBackend

    return TemporalBackend(cluster)
