"""Supervises one task: detects signals, matches them to the supervisor's rules, and issues directives.

Invariant: every directive, whether a rule or a model proposed it, passes through `_issue_directive`, which checks it
and records the decision.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal

from nika.catalog.formatting import format_duration
from nika.engine.context import QuestionResponse, UnitContext
from nika.engine.control import DirectiveIssued, OverridingDirective, RunAborted, TaskSuspended
from nika.engine.directives import find_mandatory_dependent_error
from nika.engine.outcome import Outcome
from nika.engine.supervisor_model import ProposedDirective, Signal, SupervisorModel, UnitHistory
from nika.engine.verbs.settings import evaluate_condition
from nika.errors import NikaError, UsageError
from nika.language.directives import get_directive_denial_reason
from nika.language.model import MAX_SUPERVISOR_RETRIES, Supervisor, SupervisorRule
from nika.language.templates import render_value
from nika.trace.answers import parse_answer
from nika.trace.checkpoint import Question
from nika.trace.events import SupervisorDirected
from nika.trace.status import Decision, WaitReason

_OPTIONAL_SIGNAL_FIELDS = ("count", "code", "tool", "args", "seconds", "mode", "risk", "choices")
_OVERRIDING_DIRECTIVES: dict[str, OverridingDirective] = {"stop": "stop", "skip": "skip", "retry": "retry"}
_MAX_RECORDED_NAME_LENGTH = 80  # of a directive or a task that a model invented


class TaskSupervisor:
    """The state of `definition` that all the items of one task share."""

    def __init__(self, definition: Supervisor) -> None:
        self.definition = definition
        self.model = SupervisorModel(definition)
        self.failure_count = 0
        self.needs_history = any(rule.do == "decide" or rule.watch == "drift" for rule in definition.rules)
        self._rules: dict[str, list[SupervisorRule]] = {}
        for rule in definition.rules:
            self._rules.setdefault(rule.watch, []).append(rule)

    def supervise_unit(self, context: UnitContext) -> UnitSupervisor:
        return UnitSupervisor(self, context)

    def get_rules(self, watch: str) -> list[SupervisorRule]:
        return self._rules.get(watch, [])

    def find_triggered_rules(self, watch: str, count: int) -> list[SupervisorRule]:
        """Return the rules for `watch` whose `after` divides `count`."""
        return [rule for rule in self.get_rules(watch) if count % int(rule.after) == 0]


class UnitSupervisor:
    """The `SupervisorHooks` of one task or item."""

    def __init__(self, task_supervisor: TaskSupervisor, context: UnitContext) -> None:
        self._task_supervisor = task_supervisor
        self._definition = task_supervisor.definition
        self._context = context
        self._history = UnitHistory(context)
        self._last_call: tuple[str, dict[str, Any]] | None = None
        self._repeat_count = 0
        self._granted_retry_count = 0

    # Signals

    async def on_tool_called(self, tool: str, args: dict[str, Any], error: NikaError | None) -> None:
        self._repeat_count = self._repeat_count + 1 if self._last_call == (tool, args) else 1
        self._last_call = (tool, args)
        if self._task_supervisor.needs_history:
            self._history.add_step({"called": tool, "args": args, "error": error and str(error)})
        if error:
            await self._count_failure(error, {"tool": tool, "args": args})
        if rules := self._task_supervisor.find_triggered_rules("loop", self._repeat_count):
            message = f"`{tool}` was called {self._repeat_count} times running with the same arguments"
            await self._apply_rules(
                rules, {"message": message, "count": self._repeat_count, "tool": tool, "args": args}
            )

    async def on_turn_ended(self, turn: int, goal: str, response_text: str) -> None:
        if self._task_supervisor.needs_history:
            self._history.goal = goal
            if response_text:
                self._history.add_step({"said": response_text})
        if rules := self._task_supervisor.find_triggered_rules("drift", turn):
            try:
                has_drifted = await self._task_supervisor.model.detect_drift(self._context, self._history)
            except NikaError as error:
                self._record_rule_error("drift", error)
                return
            if has_drifted:
                await self._apply_rules(rules, {"message": "the agent has drifted from its task", "count": turn})

    async def on_attempt_failed(self, error: NikaError, *, will_retry: bool = False) -> DirectiveIssued | None:
        try:
            await self._count_failure(error, {"retrying": will_retry})
        except DirectiveIssued as issued:
            if issued.directive != "retry":
                raise
            return issued
        return None

    async def on_question_opened(self, question: Question) -> QuestionResponse | None:
        details = {
            "message": question.message,
            "mode": question.mode,
            "risk": question.risk,
            "choices": question.choices,
        }
        return await self._apply_rules(self._task_supervisor.get_rules("question"), details, question)

    async def watch_attempt(self, attempt: Coroutine[Any, Any, Outcome]) -> Outcome:
        rules = self._task_supervisor.get_rules("stall")
        if not rules:
            return await attempt
        self._context.record_activity()
        interrupter = asyncio.timeout(None)
        monitor = asyncio.ensure_future(self._monitor_stalls(rules, interrupter))
        try:
            async with interrupter:
                return await attempt
        except TimeoutError:
            raise monitor.result() from None
        finally:
            monitor.cancel()

    async def _monitor_stalls(self, rules: list[SupervisorRule], interrupter: asyncio.Timeout) -> Exception:
        """Apply `rules` at each stall. When one ends the attempt, fire `interrupter` and return what to raise."""
        loop, activity = asyncio.get_running_loop(), self._context.activity
        assert activity is not None
        last_applied_times = [0.0] * len(rules)
        while True:
            now = loop.time()
            idle_since = now if activity.is_waiting else activity.last_activity_time
            due_time, index = min(
                (max(idle_since, last_applied_times[index]) + rule.after, index) for index, rule in enumerate(rules)
            )
            if due_time > now:
                await asyncio.sleep(due_time - now)
                continue
            idle_seconds = now - activity.last_activity_time
            message = f"nothing has happened for {format_duration(idle_seconds * 1000)}"
            try:
                await self._apply_rules([rules[index]], {"message": message, "seconds": idle_seconds})
                if self._context.run.control.pause_reason:  # a pause would wait for the stalled call forever
                    raise TaskSuspended(WaitReason.PAUSE)
            except (DirectiveIssued, TaskSuspended, RunAborted, NikaError) as interruption:
                interrupter.reschedule(loop.time())
                return interruption
            last_applied_times[index] = loop.time()

    async def _count_failure(self, error: NikaError, details: Signal) -> None:
        self._task_supervisor.failure_count += 1
        count = self._task_supervisor.failure_count
        if rules := self._task_supervisor.find_triggered_rules("failures", count):
            await self._apply_rules(rules, {"message": error.message, "code": error.code, "count": count, **details})

    # Directives

    async def _apply_rules(
        self, rules: list[SupervisorRule], details: Signal, question: Question | None = None
    ) -> QuestionResponse | None:
        """Try the rules whose `when` holds, in order, until the directive of one is allowed."""
        context = self._context
        for rule in rules:
            origin = {"watch": rule.watch, "task": context.task.definition.name, "item": context.unit.item_index}
            signal = context.run.secrets.mask_secrets(dict.fromkeys(_OPTIONAL_SIGNAL_FIELDS) | origin | details)
            scope = {**context.task.workflow.scope, "signal": signal}
            try:
                if not evaluate_condition(rule.when, scope):
                    continue
                if rule.do == "decide":
                    proposal = await self._task_supervisor.model.propose(context, self._history, signal, question)
                else:
                    proposal = ProposedDirective(directive=rule.do, value=render_value(rule.value, scope))
            except NikaError as error:
                self._record_rule_error(rule.watch, error)
                continue
            try:
                return self._issue_directive(proposal, signal, question, "model" if rule.do == "decide" else "rule")
            except _DirectiveDeniedError:
                continue
        return None

    def _issue_directive(
        self, proposal: ProposedDirective, signal: Signal, question: Question | None, source: Literal["rule", "model"]
    ) -> QuestionResponse | None:
        """Check and record `proposal`, then apply it. Return the answer, if the directive is `answer`.

        Raises:
            DirectiveIssued: The directive is `stop`, `skip` or `retry`.
            _DirectiveDeniedError: The supervisor may not issue it.
        """
        name, directive, value = self._definition.name, proposal.directive, proposal.value
        denial_reason = None if directive == "continue" else self._find_denial_reason(proposal, question)
        if denial_reason is None and directive == "answer" and question:
            try:
                value = parse_answer(question, value)
            except UsageError as error:
                denial_reason = error.message
        names_other_task = proposal.task != self._context.task.definition.name
        self._record_directive(
            directive[:_MAX_RECORDED_NAME_LENGTH],
            f"NIKA-FENCE-004: {denial_reason}" if denial_reason else None,
            signal["watch"],
            target=proposal.task[:_MAX_RECORDED_NAME_LENGTH] if proposal.task and names_other_task else None,
            source=source,
            message=signal["message"],
            reason=proposal.reason,
        )
        if denial_reason:
            raise _DirectiveDeniedError
        if directive == "answer":
            return QuestionResponse(value, f"supervisor {name}")
        cause = f"{signal['message']} ({proposal.reason})" if proposal.reason else signal["message"]
        if directive == "pause":
            self._context.run.control.pause(f"supervisor `{name}` paused it at `{self._context.unit}`: {cause}")
        elif directive in _OVERRIDING_DIRECTIVES:
            if directive == "retry":
                self._granted_retry_count += 1
            self._last_call = None
            raise DirectiveIssued(
                _OVERRIDING_DIRECTIVES[directive],
                NikaError("NIKA-FENCE-007", f"supervisor `{name}` said {directive}: {cause}"),
                restart=signal["watch"] in ("loop", "drift"),
            )
        return None

    def _find_denial_reason(self, proposal: ProposedDirective, question: Question | None) -> str | None:
        context, directive = self._context, proposal.directive
        task, workflow = context.task.definition, context.task.workflow.definition
        if proposal.task and proposal.task not in (task.name, str(context.unit)):
            other_task = workflow.tasks.get(proposal.task)
            reason = get_directive_denial_reason(self._definition, directive, other_task, None) if other_task else None
            return reason or f"the signal is about `{task.name}`"
        if reason := get_directive_denial_reason(
            self._definition, directive, task, question.risk if question else None
        ):
            return reason
        if directive == "skip" and (reason := find_mandatory_dependent_error(workflow, task)):
            return reason
        if directive == "retry":
            if self._granted_retry_count >= MAX_SUPERVISOR_RETRIES:
                return f"a supervisor may grant {MAX_SUPERVISOR_RETRIES} retries, and they are used up"
            effect = context.run.journal.state.effects_in_flight.get(context.unit.key)
            if effect and effect.is_unsafe:
                return "the effect in flight is not safe to repeat"
        if question and directive in ("skip", "retry"):
            return "a question can only be answered or left open"
        return None

    def _record_rule_error(self, watch: str, error: NikaError) -> None:
        """Record that a rule could not be evaluated, or that its model call failed."""
        if error.hard_stop:
            self._context.run.control.abort_for_budget(error)
        self._record_directive("none", str(error), watch)

    def _record_directive(
        self,
        directive: str,
        denial_reason: str | None,
        watch: str,
        *,
        target: str | None = None,
        source: str | None = None,
        message: str | None = None,
        reason: str | None = None,
    ) -> None:
        unit = self._context.unit
        event = SupervisorDirected(
            target=target or unit.task_text,
            item_index=unit.item_index,
            key=None if unit.key == unit.task_address else unit.key,
            supervisor=self._definition.name,
            directive=directive,
            decision=Decision.DENY if denial_reason else Decision.ALLOW,
            denial_reason=denial_reason,
            watch=watch,
            source=source,
            message=message,
            reason=reason,
        )
        self._context.run.journal.append(event)


class _DirectiveDeniedError(Exception):
    """The supervisor may not issue the proposed directive, so its next rule applies."""
