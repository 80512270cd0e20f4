"""Codes of a run on a Temporal cluster."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-TEMPORAL-001",
        "network_error",
        "The Temporal server cannot be reached, or refuses the request.",
        "Check --temporal, --namespace, the TLS flags and TEMPORAL_API_KEY. A run that has started goes on when the "
        "server is back; follow it with --attach.",
    ),
    Code(
        "NIKA-TEMPORAL-002",
        "validation_error",
        "No worker is serving the task queue.",
        "Start `nika worker` with the same --temporal, --namespace and --task-queue.",
    ),
    Code(
        "NIKA-TEMPORAL-003",
        "validation_error",
        "A worker cannot serve the run: it cannot use the project directory, or has another version of the engine.",
        "Give every worker on the queue the directory at the same path, the same user, and the same version.",
    ),
    Code(
        "NIKA-TEMPORAL-004",
        "cancelled",
        "The run's Temporal workflow ended before the run did: it was terminated, or its files were changed.",
        "Resume the run, on a cluster or not. Work that its trace holds is reused.",
    ),
    Code(
        "NIKA-TEMPORAL-005",
        "process_error",
        "Three workers in a row were lost during one model call, or five during another step that is safe to repeat.",
        "See whether that step exhausts a worker's memory, then resume.",
    ),
)
