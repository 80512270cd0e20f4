"""The stored kind and field names of each event.

Released traces hold these names, so they never change. An attribute that equals its default is not stored. An
attribute that is absent here has a structured form, which `encoding` and `decoding` convert.
"""

from msgspec import Struct

from nika.trace import events
from nika.trace.status import RunStatus, TaskStatus

CHILD_PREFIX = "child_"  # on the start and the end of a child workflow's task
TASK_STARTED_KIND = "task_started"
CACHE_HIT_KIND = "task_cache_hit"
ITEM_FAILED_KIND = "item_failed"
ANY_PERMITTED_PATH = "permitted"

RUN_END_KINDS = {
    RunStatus.SUCCESS: "workflow_completed",
    RunStatus.FAILURE: "workflow_failed",
    RunStatus.CANCELLED: "workflow_cancelled",
    RunStatus.PAUSED: "workflow_paused",
}
TASK_END_KINDS = {
    TaskStatus.SUCCESS: "task_completed",
    TaskStatus.FAILURE: "task_failed",
    TaskStatus.SKIPPED: "task_skipped",
    TaskStatus.CANCELLED: "task_cancelled",
}


class EventFormat(Struct, frozen=True):
    kind: str  # the default, for an event that has several
    field_names: dict[str, str]  # the stored name of each attribute


_ROLLBACK_NAMES = {"committed_count": "keep", "is_failure_retained": "stands"}
_DIRECTIVE_NAMES = {"directive": "directive", "decision": "decision", "target": "task", "denial_reason": "why"}
_RECORD_NAMES = {
    "call_hash": "hash",
    "value": "value",
    "error": "error",
    "attempt": "attempt",
    "read_fingerprints": "reads",
}
_RESULT_NAMES = {"spend": "spend", "step": "step", **_RECORD_NAMES}

CALL_RECORD_NAMES = {**_RECORD_NAMES, "answered_by": "by", "confirmed_by": "confirmed_by"}
CHECKPOINT_NAMES = {
    "indeterminate_effects": "doubts",
    "spend": "spend",
    "task_times": "times",
    "attempts": "attempts",
    "last_iterations": "last_iterations",
    "approval_uses": "used",
    "skips": "skips",
    "breakpoints": "holds",
    "confirmations": "confirmed",
    "tool_definitions": "tool_definitions",
    "reviews": "reviews",
}

EVENT_FORMATS: dict[type[events.Event], EventFormat] = {
    events.RunStarted: EventFormat(
        "workflow_started",
        {
            "workflow_name": "workflow",
            "workflow_path": "file",
            "workflow_sha256": "workflow_sha256",
            "normalized_sha256": "workflow_sha256_lf",
            "permits_json": "permits_json",
            "sandbox": "sandbox",
            "engine_version": "engine_version",
            "spec_commit": "spec_pin",
            "platform": "platform",
            "run_id": "run",
            "resumed_from": "resumed_from",
            "first_run_id": "first_run",
            "blob_run_id": "blobs",
            "first_started_ns": "began_ns",
            "scheduled_for": "scheduled_for",
            "scheduled_for_source": "scheduled_for_source",
            "missed": "missed",
            "provided_inputs": "given",
            "model": "model",
            "models": "models",
            "model_exempt_tasks": "model_exempt_tasks",
            "retained_models": "retained_models",
            "max_cost_usd": "max_cost_usd",
            "target_task": "only",
            "function_groups": "functions",
            "seed": "seed",
            "config_directory": "config",
            "output_files": "output_files",
            "accepted_changes": "accepted_changes",
        },
    ),
    events.CheckpointCarried: EventFormat("run_carried", {}),
    events.CallsCarried: EventFormat("calls_carried", {}),
    events.CallCarried: EventFormat("call_carried", {"step": "step"}),
    events.RunControlled: EventFormat(
        "run_controlled", {**_DIRECTIVE_NAMES, "requested_by": "by", "request_id": "request"}
    ),
    events.SupervisorDirected: EventFormat(
        "supervisor_directive",
        {
            **_DIRECTIVE_NAMES,
            "item_index": "item",
            "key": "key",
            "supervisor": "supervisor",
            "watch": "watch",
            "source": "source",
            "message": "message",
            "reason": "reason",
        },
    ),
    events.RunEnded: EventFormat(
        RUN_END_KINDS[RunStatus.SUCCESS],
        {
            "workflow_name": "workflow",
            "outputs": "outputs",
            "error": "error",
            "failed_task": "task",
            "reason": "reason",
            "file_fingerprints": "files",
            "waits": "waits",
            "questions": "questions",
            "spend": "spend",
            "total_spend": "total",
        },
    ),
    events.TaskScheduled: EventFormat("task_scheduled", {"label": "note"}),
    events.TaskStarted: EventFormat(
        TASK_STARTED_KIND,
        {"label": "note", "item_count": "items", "item_values": "item_values", "max_iterations": "max_iterations"},
    ),
    events.TaskWaiting: EventFormat("task_waiting", {"reason": "reason", "breakpoint": "hold"}),
    events.TaskRetrying: EventFormat(
        "task_retrying",
        {
            "attempt": "attempt",
            "error": "error",
            "delay_ms": "delay_ms",
            "is_workflow_call": "workflow_call",
            "committed_count": "keep",
        },
    ),
    events.TaskRecovered: EventFormat("task_recovered", {"error": "error"}),
    events.TaskEnded: EventFormat(
        TASK_END_KINDS[TaskStatus.SUCCESS],
        {
            "label": "note",
            "times": "times",
            "duration_ms": "duration_ms",
            "is_idle": "idle",
            "needs_permit": "needs_permit",
            "used_approvals": "used",
            "blocked_by": "blocked_by",
            "blocker_status": "blocked_as",
            **_ROLLBACK_NAMES,
        },
    ),
    events.ItemEnded: EventFormat("item_completed", {"status": "status", "error": "error", **_ROLLBACK_NAMES}),
    events.ItemsReplayed: EventFormat(
        "items_replayed", {"succeeded": "succeeded", "skipped": "skipped", "item_hashes": "item_hashes"}
    ),
    events.IterationEnded: EventFormat(
        "iteration_ended",
        {"status": "status", "output": "value", "error": "error", "is_cached": "cached", **_ROLLBACK_NAMES},
    ),
    events.PermitChecked: EventFormat(
        "permit_checked", {"plane": "plane", "subject": "gate", "decision": "decision", "reason": "why"}
    ),
    events.EffectStarted: EventFormat(
        "effect_started",
        {
            "model": "model",
            "agent_account": "leash",
            "tool": "tool",
            "input_text": "input",
            "spend": "spend",
            "write_paths": "writes",
            "step": "step",
            "description": "what",
            "is_unsafe": "unsafe",
        },
    ),
    events.ModelReplied: EventFormat("model_replied", {"model": "model", "agent_account": "leash", **_RESULT_NAMES}),
    events.ToolInvoked: EventFormat("tool_invoked", {"tool": "tool", "input_text": "input", **_RESULT_NAMES}),
    events.ProcessEnded: EventFormat("process_ended", _RESULT_NAMES),
    events.ToolsListed: EventFormat("tools_listed", _RESULT_NAMES),
    events.ItemsSelected: EventFormat("items_selected", _RESULT_NAMES),
    events.CallOverridden: EventFormat("call_overruled", _RESULT_NAMES),
    events.WorkflowCallFailed: EventFormat("workflow_call_failed", _RESULT_NAMES),
    events.EffectConfirmed: EventFormat("effect_confirmed", {"confirmed_by": "confirmed_by", **_RESULT_NAMES}),
    events.QuestionOpened: EventFormat(
        "question_opened", {"arguments": "question", "step": "step", "call_hash": "hash", "committed_count": "keep"}
    ),
    events.QuestionOffered: EventFormat("question_offered", {"address": "question_of"}),
    events.QuestionAnswered: EventFormat("question_answered", {"answered_by": "by", **_RESULT_NAMES}),
    events.FilesScanned: EventFormat("files_scanned", {"update": "update"}),
    events.AgentToolsSelected: EventFormat(
        "agent_tools_selected", {"tools": "tools", "definitions_hash": "hash", "committed_count": "keep"}
    ),
    events.AgentTurnStarted: EventFormat(
        "agent_budget_checkpoint", {"turn": "turn", "spent_tokens": "tokens", "max_tokens_total": "max_tokens_total"}
    ),
    events.AgentReprompted: EventFormat("agent_nudge", {"reason": "reason"}),
    events.AgentCompacted: EventFormat(
        "agent_compacted",
        {"previous_tokens": "previous_tokens", "remaining_tokens": "remaining_tokens", "has_summary": "has_summary"},
    ),
    events.TaskLogged: EventFormat("task_logged", {"level": "level", "message": "message", "data": "data"}),
    events.CustomEventEmitted: EventFormat("event_emitted", {}),
}


def get_base_kind(kind: str) -> str:
    """Return the stored `kind` that the same event has in the root workflow."""
    return kind.removeprefix(CHILD_PREFIX)
