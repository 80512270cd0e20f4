"""Which runs an assistant may start, control and resume."""

import os
from contextlib import suppress

import msgspec

from nika.application.manifest import get_model_override
from nika.application.preparation import InvalidWorkflowError
from nika.application.project_directory import ProjectDirectory
from nika.application.workflow_approvals import FileDigests, format_approve_command
from nika.catalog.formatting import format_names
from nika.errors import RefusedError
from nika.language.questions import can_answer
from nika.mcp_server.review import Review, Reviewer
from nika.mcp_server.workflow_files import WorkflowFiles
from nika.storage.atomic import write_atomically
from nika.trace import events
from nika.trace.reader import TraceReader
from nika.trace.status import Decision, RunStatus, WaitReason

ASSISTANT_NAME = "assistant"  # recorded in traces as who answered a question or sent a directive


class RunPolicy:
    """Each `check_` method raises RefusedError if the action is not allowed. Methods may block."""

    def __init__(self, project: ProjectDirectory, files: WorkflowFiles, reviewer: Reviewer) -> None:
        self._project = project
        self._files = files
        self._reviewer = reviewer

    def record_owned_run(self, run_id: str, hashes: FileDigests) -> None:
        """Record that the assistant started `run_id`, from files with these `hashes`."""
        write_atomically(self._get_record_path(run_id), msgspec.json.encode(hashes))

    def is_owned(self, run_id: str) -> bool:
        """Return whether the assistant started `run_id`, or the run that it resumes."""
        return bool(self._load_run_hashes(run_id))

    def check_control(self, run_id: str) -> None:
        """Check that the assistant may pause or stop `run_id`."""
        if not self.is_owned(run_id):
            raise _build_person_required_error(f"you did not start run {run_id}")

    def check_start(self, path: str) -> Review:
        """Check that the assistant may run the workflow `path`, and return the review that allows it."""
        return _require_runnable(self._reviewer.review_workflow(self._files.resolve_path(path)))

    def check_resume(self, run_id: str, *, has_answers: bool) -> Review:
        """Check that the assistant may resume `run_id`, and return the review that allows it."""
        halts: list[str] = []

        def collect_halt(entry: events.TraceEntry) -> None:
            if halt := _describe_halt(entry.event):
                halts.append(halt)

        state = TraceReader(self._project.get_trace_path(run_id)).read_state(observer=collect_halt)
        manifest, run_hashes, root = state.manifest, self._load_run_hashes(run_id), self._project.root
        if not run_hashes and not (has_answers and state.status is RunStatus.PAUSED):
            raise _build_person_required_error(
                f"you did not start run {run_id}, so you can only answer it, and only while it is paused"
            )
        if halts:
            raise _build_person_required_error(f"run {run_id} was {halts[0]}")
        if (manifest.config_directory or root) != (self._project.config or root):
            raise _build_person_required_error(f"run {run_id} was started with other settings (`--config`)")
        path = self._files.resolve_path(manifest.workflow_path)
        review = self._reviewer.review_workflow(path, model=get_model_override(manifest))
        if not run_hashes and review.status == "draft":
            raise _build_approval_error(review, "continue a run that is not yours")
        # Otherwise an unprivileged draft could skip a task of a trusted workflow, or remove its question.
        if run_hashes and run_hashes != review.hashes:
            if state.checkpoint.skips or state.checkpoint.indeterminate_effects:
                raise _build_person_required_error(
                    f"the workflow has changed, and run {run_id} has a task that is skipped or in doubt"
                )
            waits_for_person = any(not can_answer("assistant", question.risk) for question in state.questions.values())
            if waits_for_person and review.status == "draft":
                raise _build_approval_error(review, "continue a run that waits for a person's answer")
        return _require_runnable(review)

    def _get_record_path(self, run_id: str) -> str:
        return os.path.join(self._project.store.ensure_directory("assistant/runs"), run_id)

    def _load_run_hashes(self, run_id: str) -> FileDigests:
        """Return the hashes of the files that an owned run executed, or an empty dict for any other run."""
        with suppress(FileNotFoundError, msgspec.MsgspecError), open(self._get_record_path(run_id), "rb") as file:
            return msgspec.json.decode(file.read(), type=FileDigests)
        return {}


def _require_runnable(review: Review) -> Review:
    if review.needs_approval:
        raise _build_approval_error(review, format_names(review.privileges, "; ") or "open other files")
    if not review.report.valid:
        raise InvalidWorkflowError(review.report)
    return review


def _describe_halt(event: events.TraceEvent) -> str | None:
    """Return how a person or a supervisor halted the run with `event`, or None if they did not."""
    match event:
        case events.TaskWaiting(reason=WaitReason.BREAKPOINT):
            return f"told to pause before `{event.unit}`"
        case events.SupervisorDirected(decision=Decision.ALLOW, directive="pause" | "stop"):
            return f"told to {event.directive} by a supervisor"
        case events.RunControlled(decision=Decision.ALLOW, directive="pause" | "stop"):
            if event.requested_by != ASSISTANT_NAME:
                return f"told to {event.directive} by {event.requested_by}"
    return None


def _build_person_required_error(reason: str) -> RefusedError:
    return RefusedError("NIKA-ASSISTANT-003", f"{reason}. Only a person may do this.")


def _build_approval_error(review: Review, action: str) -> RefusedError:
    return RefusedError(
        "NIKA-ASSISTANT-001",
        f"`{review.path}`, or a file that it references, is new or changed, and it would {action}. "
        f"Ask a person to run this at a terminal, then try again: {format_approve_command(review.path)}",
    )
