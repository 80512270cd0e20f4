"""Decides what a resume keeps of the previous attempt. The rest is a normal run that finds recorded results.

The call log of a unit that calls a child workflow holds only that child's failure. So whenever a result below a caller
is dropped, the caller's log is dropped too.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from nika.application.changed_files import ChangeDetector
from nika.application.confirmations import add_confirmations
from nika.application.item_retries import drop_item_failures
from nika.application.options import Options
from nika.application.previous_attempt import PreviousAttempt
from nika.engine.spec import Answer, RunSpec
from nika.engine.workflow_tree import find_downstream_paths, is_mandatory, is_upstream, iter_tasks_on_path
from nika.errors import UsageError
from nika.language.model import InvokeWorkflow, Workflow
from nika.language.questions import can_answer
from nika.language.values import to_builtins
from nika.project.settings import Project
from nika.security.secrets import Secrets
from nika.trace.answers import parse_answer
from nika.trace.checkpoint import Checkpoint
from nika.trace.reducer import RunState
from nika.trace.reviews import ReviewState
from nika.trace.status import RunStatus
from nika.trace.unit_key import AccountScope, UnitKey


def prepare_resume(
    spec: RunSpec, previous: PreviousAttempt, workflow: Workflow, project: Project, options: Options, secrets: Secrets
) -> RunSpec:
    """Return `spec` with what it takes over from `previous`, whose checkpoint is modified in place.

    Raises:
        UsageError: An answer or a confirmation is invalid, or its `answerer` may not give it.
    """
    state, checkpoint = previous.state, previous.state.checkpoint
    for option in ("accept_changes", "confirm_interrupted"):
        if options.get(option) and options.get("answerer", "person") != "person":
            raise UsageError("NIKA-FENCE-005", f"only a person may give `{option}`.")
    checkpoint.breakpoints = [address for address in checkpoint.breakpoints if address not in state.reached_breakpoints]
    if addresses := options.get("retry_items"):
        drop_item_failures(addresses, state, workflow)
    if _should_retain_failures(state):
        _restore_attempt_counts(state, workflow)
    else:
        _drop_failures(state, workflow)

    changes = ChangeDetector(previous, workflow, project, secrets, spec.unreviewed_files)
    reviews = changes.scan_reviewed_files()
    if from_task := options.get("from_task"):
        _restart_from(UnitKey.parse(from_task), workflow, checkpoint, reviews)
    add_confirmations(options.get("confirm_interrupted", ()), state, workflow)
    _drop_stale_results(changes, workflow, checkpoint, reviews)
    accepted_changes = reviews.accept_changes() if options.get("accept_changes") else []
    checkpoint.reviews = None
    if reviews.sources or reviews.reviews:
        checkpoint.reviews = msgspec.convert(secrets.tokenize_secrets(to_builtins(reviews)), ReviewState)

    answers = parse_answers(state, options, secrets, spec.user_name)
    return replace(
        spec,
        manifest=replace(spec.manifest, accepted_changes=secrets.tokenize_secrets(accepted_changes) or None),
        checkpoint=checkpoint,
        answers=[answer for answer in answers if _can_apply_answer(answer, checkpoint, reviews)],
        retained_failures=frozenset(key for key in state.retained_failures if checkpoint.call_records.get(key)),
    )


def parse_answers(state: RunState, options: Options, secrets: Secrets, user_name: str) -> list[Answer]:
    """Return the `answers` option as typed answers to the open questions of `state`.

    Raises:
        UsageError: A question is not open, a value does not fit it, or the `answerer` may not answer it.
    """
    answers = []
    for address, provided_value in options.get("answers", {}).items():
        question = state.questions.get(address)
        if question is None:
            alternatives = f"Open: {', '.join(state.questions)}." if state.questions else "None is open."
            raise UsageError(
                "NIKA-USAGE-004",
                f"`{address}` is not an open question of that run, and an answer once given is final. {alternatives}",
            )
        if not can_answer(options.get("answerer", "person"), question.risk):
            raise UsageError("NIKA-FENCE-005", f"only a person may answer `{address}`. The question is still open.")
        value = parse_answer(replace(question, choices=secrets.detokenize_secrets(question.choices)), provided_value)
        answers.append(Answer(question, secrets.tokenize_secrets(value), user_name))
    return answers


def _can_apply_answer(answer: Answer, checkpoint: Checkpoint, reviews: ReviewState) -> bool:
    """Return False if the calls that led to the question are to be repeated, or if the answer is stale."""
    question = answer.question
    if len(checkpoint.call_records.get(UnitKey.parse(question.key), ())) < question.step:
        return False
    return answer.value is False or not reviews.is_stale(question.key)


def _iter_caller_keys(key: UnitKey) -> Iterator[UnitKey]:
    while key := key.caller:
        yield key


# Failures that other tasks act on


def _should_retain_failures(state: RunState) -> bool:
    """Return whether the run stopped on its way through a question: answering "Roll back?" must not deploy again."""
    if state.status is RunStatus.PAUSED:
        return not state.is_paused_by_supervisor
    if state.status not in (RunStatus.INTERRUPTED, RunStatus.CANCELLED):
        return False
    return bool(state.questions or _find_first_answers(state.checkpoint))


def _find_first_answers(checkpoint: Checkpoint) -> dict[UnitKey, int]:
    """Return the step of the first answer of each unit that has one."""
    steps: dict[UnitKey, int] = {}
    for key, records in checkpoint.call_records.items():
        for step, record in enumerate(records):
            if record.answered_by:
                steps.setdefault(key, step)
    return steps


def _restore_attempt_counts(state: RunState, workflow: Workflow) -> None:
    """Keep a failed caller from retrying anew when its failure has no record, or one that no longer matches.

    Its child then replays its own tasks, so an edit of the child's file repeats only the tasks that it changes.
    """
    checkpoint = state.checkpoint
    for key in state.retained_failures:
        if (task := state.tasks.get(str(key))) and not checkpoint.call_records.get(key):
            checkpoint.attempts[key] = task.attempts
    for key, records in checkpoint.call_records.items():
        if records and records[-1].error and records[-1].attempt > 1:
            verbs = [definition.verb for _, definition in iter_tasks_on_path(workflow, key)]
            if verbs and isinstance(verbs[-1], InvokeWorkflow):
                checkpoint.attempts.setdefault(key, records[-1].attempt)


def _drop_failures(state: RunState, workflow: Workflow) -> None:
    """Let the retained failures run again, and drop the answers downstream of them."""
    if not state.retained_failures:
        return
    call_records, answer_steps = state.checkpoint.call_records, _find_first_answers(state.checkpoint)
    for key in sorted(state.retained_failures, key=len):  # callers first
        if any(call_records.get(caller_key) for caller_key in _iter_caller_keys(key)):
            continue  # a caller's `on_error` handled it
        del call_records.get(key, [])[state.retained_failures.pop(key) :]
        for question_key in list(answer_steps):
            if is_upstream(workflow, key, question_key):
                del call_records[question_key][answer_steps.pop(question_key) :]


# The `from_task` option


def _restart_from(from_task: UnitKey, workflow: Workflow, checkpoint: Checkpoint, reviews: ReviewState) -> None:
    """Drop the results of `from_task` and of what depends on it. If it names an iteration, earlier ones are kept."""
    from_path = from_task.strip_items()
    restarted_paths, caller_paths = find_downstream_paths(workflow, from_path), set(_iter_caller_keys(from_path))

    def is_restarted(key: UnitKey) -> bool:
        if order := _compare_iterations(key, from_task):
            return order > 0
        path = key.strip_items()
        return path in restarted_paths or not restarted_paths.isdisjoint(_iter_caller_keys(path))

    def is_kept(key: UnitKey) -> bool:
        is_caller = key.strip_items() in caller_paths and not _compare_iterations(key, from_task)
        return not is_restarted(key) and not is_caller

    checkpoint.call_records = {key: records for key, records in checkpoint.call_records.items() if is_kept(key)}
    checkpoint.attempts = {key: attempt for key, attempt in checkpoint.attempts.items() if is_kept(key)}
    checkpoint.task_times = {key: times for key, times in checkpoint.task_times.items() if not is_restarted(key)}
    checkpoint.confirmations = [key for key in checkpoint.confirmations if not is_restarted(key)]
    checkpoint.skips = [key for key in checkpoint.skips if key.strip_items() != from_path or not is_restarted(key)]
    # An agent that restarts gets its `max_tokens_total` back. Budgets never do.
    checkpoint.spend = {
        account: spend
        for account, spend in checkpoint.spend.items()
        if not (account.scope is AccountScope.AGENT and is_restarted(account.owner))
    }
    # Restarting at a process is a decision about the tasks before it. A source on a parallel branch stays stale.
    if any(source.is_process and is_restarted(source.task_path) for source in reviews.sources.values()):
        reviews.clear_source_changes(lambda source: is_upstream(workflow, source.task_path, from_path))
    reviews.remove_units(is_restarted)


def _compare_iterations(key: UnitKey, address: UnitKey) -> int:
    """Return a negative number if `key` is in an earlier iteration than `address`, positive if later, and else 0."""
    indexes = {loop.strip_items(): index for loop, index in key.iter_iterations()}
    for loop, index in address.iter_iterations():
        if difference := indexes.get(loop.strip_items(), index) - index:
            return difference
    return 0


# Changed files


def _drop_stale_results(
    changes: ChangeDetector, workflow: Workflow, checkpoint: Checkpoint, reviews: ReviewState
) -> None:
    """Drop the results that a resume repeats by itself after a file changed: reads, and mandatory processes."""
    changed_files = {name for source in reviews.sources.values() if not source.is_process for name in source.changed}
    # A confirmed effect must still be the next call of its unit.
    exempt_keys = set(checkpoint.indeterminate_effects) if checkpoint.confirmations else set()
    stale_keys = changes.drop_stale_reads(changed_files, exempt_keys)
    latest_iterations = _find_latest_iterations(checkpoint)
    for key in changes.find_stale_mandatory_units(reviews):
        # The check of an earlier iteration was of files that the loop itself has changed since.
        is_superseded = any(index < latest_iterations.get(loop, 0) for loop, index in key.iter_iterations())
        if key not in exempt_keys and not is_superseded:
            del checkpoint.call_records[key]
            stale_keys.append(key)
    for key in stale_keys:
        for caller_key in _iter_caller_keys(key):
            checkpoint.call_records.pop(caller_key, None)
    reviews.clear_source_changes(lambda source: not source.is_process or is_mandatory(workflow, source.task_path))


def _find_latest_iterations(checkpoint: Checkpoint) -> dict[UnitKey, int]:
    """Return the index of the latest iteration that has a result, by the key of its loop."""
    latest_indexes: dict[UnitKey, int] = {}
    for key, records in checkpoint.call_records.items():
        for loop, index in key.iter_iterations() if records else ():
            latest_indexes[loop] = max(index, latest_indexes.get(loop, 0))
    return latest_indexes
