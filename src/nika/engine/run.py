"""One attempt at a run, from its first event to its last. This is the engine's entry point.

A backend calls `begin`, awaits `execute`, and calls `end`. In between it may call `cancel` and `apply_directive`.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from nika.engine.budget import Account
from nika.engine.clock import Clock, format_run_time
from nika.engine.context import QuestionHandler, RunContext, WorkflowContext
from nika.engine.context_factory import create_workflow_context
from nika.engine.directives import find_directive_error
from nika.engine.effects import EffectExecutor
from nika.engine.graph_runner import GraphRunner
from nika.engine.reviews import create_review_tracker
from nika.engine.spec import RunSpec
from nika.engine.task_runner import format_task_label
from nika.engine.verbs.workflow import render_outputs
from nika.engine.workflow_tree import find_required_tasks
from nika.errors import NikaError
from nika.language.model import NO_FENCE, Workflow
from nika.project.settings import Project
from nika.security.secrets import Secrets
from nika.trace import events
from nika.trace.checkpoint import CallRecord, Checkpoint, Wait, group_call_records
from nika.trace.codec.lines import Chain
from nika.trace.journal import Journal, TraceSink
from nika.trace.live_responses import LiveResponses
from nika.trace.status import Cause, Decision, RunStatus, TaskStatus
from nika.trace.unit_key import Unit, UnitKey


class Run:
    """Runs `workflow` as `spec` asks, with its effects through `executor` and its trace to `sink`.

    Attributes:
        journal: The trace's writer, which holds the run's state and its observers.
    """

    def __init__(
        self,
        workflow: Workflow,
        spec: RunSpec,
        project: Project,
        executor: EffectExecutor,
        sink: TraceSink,
        secrets: Secrets,
    ) -> None:
        is_seeded = workflow.seed is not None
        clock = Clock(executor.get_time_ns, spec.virtual_start_ns if workflow.virtual_clock or is_seeded else None)
        if workflow.seed is None:
            chain = Chain(spec.id, executor.get_random_bits(), spec.manifest.resumed_from)
        else:
            chain = Chain(None, workflow.seed)
        self.journal = Journal(sink, chain, clock.get_time_ns, secrets.tokenize_secrets)
        self._workflow = workflow
        self._spec = spec
        self._context = RunContext(spec, project, executor, secrets, self.journal, clock, workflow.seed)
        self._context.reviews = create_review_tracker(self._context, workflow)
        self._root: WorkflowContext | None = None
        self._active_runners: list[GraphRunner] = []
        self._shared_account: Account | None = None

    @property
    def waits(self) -> Sequence[Wait]:
        """The units that need a person so far."""
        return self._context.waits

    @property
    def is_watching_files(self) -> bool:
        """Whether the workflow can ask a question, so that a change to a file can make an answer stale."""
        return self._context.reviews is not None

    def set_question_handler(self, handler: QuestionHandler | None) -> None:
        """Ask questions through `handler`. Without one, a question that has no default pauses the run."""
        self._context.question_handler = handler

    def share_account(self, account: Account) -> None:
        """Charge every call to `account` too, which other runs in this event loop may also draw on."""
        self._shared_account = account

    def stream_responses(self, responses: LiveResponses) -> None:
        """Publish the text of each model's answer to `responses` while it arrives."""
        self._context.responses = responses

    def begin(self) -> None:
        """Write the opening events: the manifest, what the previous attempt passes on, and the list of tasks."""
        context, manifest = self._context, self._spec.manifest
        if manifest.first_started_ns is None:
            manifest = replace(manifest, first_started_ns=context.clock.get_time_ns())
        context.first_started_ns = manifest.first_started_ns or 0
        if manifest.scheduled_for is None:
            started = datetime.fromtimestamp(context.first_started_ns // 10**9, UTC)
            manifest = replace(manifest, scheduled_for=format_run_time(started), scheduled_for_source="start")
        context.run_values = {"scheduled_for": manifest.scheduled_for, "missed": manifest.missed}
        self.journal.append(replace(manifest, blob_run_id=manifest.first_run_id))
        call_records = self._carry_checkpoint()
        self._record_answers(call_records)
        context.checkpoint.call_records = call_records
        for name, task in self._workflow.tasks.items():
            label = format_task_label(task, self._workflow)
            self.journal.append(events.TaskScheduled(Unit.for_task(name), label=label))

    async def execute(self) -> None:
        """Return when no more tasks can run. If this is cancelled, the unwind tasks still run first."""
        context, target_task = self._context, self._spec.manifest.target_task
        inputs = context.secrets.detokenize_secrets(self._spec.inputs)
        self._root = create_workflow_context(context, self._workflow, inputs)
        if self._shared_account:
            self._root = replace(self._root, policy=self._root.policy.add_limits(NO_FENCE, self._shared_account))
        selected_tasks = find_required_tasks(self._workflow, target_task) if target_task else None
        runner = GraphRunner(self._root, self._active_runners, selected_tasks)
        context.control.on_cancel = runner.cancel
        try:
            await runner.run()
        except asyncio.CancelledError:
            self.cancel("cancelled by its caller")
            raise
        finally:
            if context.reviews:
                with suppress(NikaError):  # a resume then reports the run's last writes as changes
                    await context.reviews.record_final_writes()

    def end(self, file_fingerprints: dict[str, str] | None = None) -> None:
        """Write the final event. `file_fingerprints` holds the final state of each file that a result depends on."""
        ending, state = self._build_ending(), self.journal.state
        state.interrupt_effects()
        self.journal.append(
            replace(
                ending,
                workflow_name=self._workflow.name,
                file_fingerprints=file_fingerprints or None,
                spend=state.spend,
                total_spend=state.total_spend,
            )
        )

    def cancel(self, reason: str, *, force: bool = False) -> None:
        """Interrupt the running tasks. Unwind tasks still run, unless `force` is true."""
        self._context.control.cancel(reason, force=force)

    def apply_directive(self, directive: str, target: str | None, requested_by: str, request_id: str = "") -> None:
        """Record a person's directive with its decision, and apply it if it is allowed.

        Args:
            directive: `pause`, `stop`, `pause-before` or `skip`. Anything else is denied.
            target: The address of the task or item, for `pause-before` and `skip`.
            requested_by: The person's name.
            request_id: Lets the sender find the decision in the trace.
        """
        denial_reason = find_directive_error(self._workflow, directive, target)
        if target and not denial_reason:
            denial_reason = self._find_timing_error(directive, UnitKey.parse(target))
        event = events.RunControlled(
            directive=directive,
            decision=Decision.DENY if denial_reason else Decision.ALLOW,
            requested_by=requested_by,
            request_id=request_id,
            target=target or None,
            denial_reason=denial_reason,
        )
        self.journal.append(event)  # the reducer adds a skip or a breakpoint to the checkpoint
        if denial_reason:
            return
        if directive == "pause":
            self._context.control.pause(f"paused by {requested_by}")
        elif directive == "stop":
            self.cancel(f"stopped by {requested_by}")
        elif directive == "skip" and target:
            for runner in list(self._active_runners):
                runner.skip_running_tasks(UnitKey.parse(target))

    def _find_timing_error(self, directive: str, target: UnitKey) -> str | None:
        """Return a message if it is too late for `directive`. Only a `skip` of a whole task interrupts it."""
        task = self.journal.state.tasks.get(str(target.task))
        if task is None or task.status in (TaskStatus.PENDING, TaskStatus.WAITING):
            return None
        if task.status is not TaskStatus.RUNNING:
            return f"`{task.name}` has already ended"
        return None if directive == "skip" and not target.is_item else f"`{task.name}` has already started"

    def _carry_checkpoint(self) -> dict[UnitKey, list[CallRecord]]:
        """Copy the previous checkpoint into this trace, and return its call records with their secrets restored."""
        checkpoint, detokenize = self._spec.checkpoint, self._context.secrets.detokenize_secrets
        call_records, checkpoint.call_records = checkpoint.call_records, {}
        if checkpoint != Checkpoint():
            self.journal.append(events.CheckpointCarried(checkpoint))
        for group in group_call_records(call_records):
            self.journal.append(events.CallsCarried(group))
        for records in call_records.values():
            for step, record in enumerate(records):
                fingerprints = record.read_fingerprints if self._context.reviews else None
                records[step] = replace(
                    record,
                    value=detokenize(record.value),
                    error=detokenize(record.error) if record.error else None,
                    read_fingerprints=detokenize(fingerprints) if fingerprints else None,
                )
        return call_records

    def _record_answers(self, call_records: dict[UnitKey, list[CallRecord]]) -> None:
        """Write the answers in `spec` to the trace, and add them to `call_records` for their questions to replay."""
        for answer in self._spec.answers:
            question, value = answer.question, self._context.secrets.detokenize_secrets(answer.value)
            unit = Unit.parse(question.task, question.key)
            self.journal.append(
                events.QuestionAnswered(
                    unit, step=question.step, call_hash=question.hash, value=value, answered_by=answer.answered_by
                )
            )
            call_records.setdefault(unit.key, [])[question.step :] = [CallRecord(question.hash, value)]

    def _build_ending(self) -> events.RunEnded:
        control, root = self._context.control, self._root
        if error := self.journal.write_error or control.budget_error:
            return events.RunEnded(status=RunStatus.FAILURE, error=error.to_record())
        if control.abort_cause is Cause.OPERATOR or root is None:
            return events.RunEnded(status=RunStatus.CANCELLED, reason=control.cancel_reason)
        if root.results.suspended or (control.pause_reason and root.results.failures):
            return events.RunEnded(
                status=RunStatus.PAUSED,
                reason=control.pause_reason,
                waits=tuple(self._context.waits),
                questions=tuple(self.journal.state.questions.values()),
            )
        if root.results.failures:
            name, error = root.results.failures[0]
            return events.RunEnded(status=RunStatus.FAILURE, error=error.to_record(), failed_task=name)
        try:
            return events.RunEnded(status=RunStatus.SUCCESS, outputs=self._render_outputs(root))
        except NikaError as output_error:
            return events.RunEnded(status=RunStatus.FAILURE, error=output_error.to_record())

    def _render_outputs(self, root: WorkflowContext) -> Any:
        name = self._spec.manifest.target_task
        if name is None:
            return render_outputs(root)
        if root.results.get_status(name) is TaskStatus.CANCELLED:
            raise NikaError("NIKA-CANCEL-001", f"`{name}` never ran: a task that it waits for did not let it through.")
        return root.results.values[name]["output"]
