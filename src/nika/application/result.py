"""What a caller gets back from a run: the state of its trace, with secrets masked."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nika.errors import NikaError
from nika.security.secrets import mask_tokens
from nika.trace.checkpoint import Question, Wait
from nika.trace.events import RunEnded
from nika.trace.reducer import RunState, TaskState
from nika.trace.spend import Spend
from nika.trace.status import RunStatus

_QUESTION_FIELDS = ("task", "message", "mode", "risk", "choices", "schema", "default")


class Result(Struct, frozen=True, kw_only=True):
    """The result of one attempt at a run.

    Attributes:
        state: `success`, `failure`, `paused` or `cancelled`. For a stored trace, also `running` or `interrupted`.
        outputs: The `outputs:` object after a success, or the task's output with the `task` option. Otherwise None.
        error: The first failure, with its `code`, `category` and `message`.
        reason: Why the run was paused or cancelled.
        tasks: By address.
        questions: The open questions.
        waits: The `task`, `reason` and `message` of each unit that needs a person. The reason is `question`,
            `approval`, `doubt`, `hold` or `stale`. A `stale` wait also has `files`, and `from_task` unless its
            question was asked again with new content.
        spend: In this attempt.
        total: The spend of the whole run.
        trace: The trace's path.
        head: The hash of the trace's last line, for `nika trace verify --head`.
    """

    id: str
    state: RunStatus
    outputs: Any
    error: dict[str, Any] | None
    reason: str | None
    tasks: dict[str, TaskState]
    questions: list[Question]
    waits: list[dict[str, Any]]
    spend: Spend
    total: Spend
    duration_ms: int
    trace: str
    head: str


def build_result(
    state: RunState, run_id: str, trace_path: str, head: str, write_error: NikaError | None = None
) -> Result:
    """Return the result for `state`. A `write_error` of the trace makes it a failure, however the run ended."""
    ending = state.ending or RunEnded(status=state.status)
    can_be_answered = state.status in (RunStatus.PAUSED, RunStatus.INTERRUPTED)
    return Result(
        id=run_id,
        state=RunStatus.FAILURE if write_error else state.status,
        outputs=mask_tokens(ending.outputs),
        error=write_error.to_record() if write_error else mask_tokens(ending.error),
        reason=ending.reason,
        tasks={address: _mask_task(task) for address, task in state.tasks.items()},
        questions=list(state.questions.values()) if can_be_answered else [],
        waits=[serialize_wait(wait) for wait in ending.waits],
        spend=state.spend,
        total=state.total_spend,
        duration_ms=(state.latest_ns - state.started_ns) // 1_000_000,
        trace=trace_path,
        head=head,
    )


def serialize_question(question: Question) -> dict[str, Any]:
    """Return the public fields of `question`, with secrets masked."""
    return {name: mask_tokens(getattr(question, name)) for name in _QUESTION_FIELDS}


def serialize_wait(wait: Wait) -> dict[str, Any]:
    """Return `wait` as an entry of `Result.waits`, with secrets masked."""
    fields: dict[str, Any] = {"task": wait.task, "reason": wait.reason.value, "message": mask_tokens(wait.message)}
    if wait.files is not None:
        fields["files"] = mask_tokens(wait.files)
    if wait.from_task is not None:
        fields["from_task"] = wait.from_task
    return fields


def _mask_task(task: TaskState) -> TaskState:
    return replace(
        task,
        output=mask_tokens(task.output),
        error=task.error and mask_tokens(task.error),
        failures=mask_tokens(task.failures) if task.failures else [],
    )
