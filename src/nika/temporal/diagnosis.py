"""Explains why a running Temporal workflow makes no progress."""

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import WorkflowExecutionDescription

from nika.errors import UsageError
from nika.temporal.cluster import Cluster
from nika.temporal.messages import EFFECT_ACTIVITY_TYPE, WRITE_ACTIVITY_TYPE

_MAX_HEALTHY_ATTEMPTS = 2  # a failover takes a second attempt


def find_stall_cause(description: WorkflowExecutionDescription, cluster: Cluster) -> UsageError | None:
    """Return the error that keeps the workflow from advancing. An effect that is slow or queued is no error."""
    workflow_task = description.raw_description.pending_workflow_task
    trace_activities = [
        activity
        for activity in description.raw_description.pending_activities
        if activity.activity_type.name != EFFECT_ACTIVITY_TYPE
    ]
    for activity in trace_activities:
        if activity.activity_type.name == WRITE_ACTIVITY_TYPE and activity.attempt > _MAX_HEALTHY_ATTEMPTS:
            return _build_worker_error(activity.last_failure.message.rstrip("."))
    if workflow_task.attempt > _MAX_HEALTHY_ATTEMPTS:
        return _build_worker_error("their logs say why")
    is_unserved = workflow_task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED or any(
        activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED for activity in trace_activities
    )
    return cluster.build_no_worker_error() if is_unserved else None


def _build_worker_error(cause: str) -> UsageError:
    return UsageError("NIKA-TEMPORAL-003", f"the workers cannot continue the run: {cause}.")
