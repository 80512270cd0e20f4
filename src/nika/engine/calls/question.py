"""`nika:prompt`: asks a supervisor, then a person, then falls back to the default or leaves the question open."""

from typing import Any

from msgspec.structs import replace

from nika.catalog.tools.control import get_default_answer
from nika.engine.calls.admission import check_effect_allowed
from nika.engine.context import QuestionResponse, UnitContext
from nika.engine.control import TaskSuspended
from nika.engine.effects import EffectResult, unwrap_result
from nika.errors import NikaError, UsageError
from nika.language.questions import can_answer
from nika.trace.answers import describe_expected_answer, parse_answer
from nika.trace.checkpoint import CallRecord, Question
from nika.trace.events import QuestionAnswered, QuestionOpened
from nika.trace.status import WaitReason

_HASHED_ARGUMENTS = ("message", "mode", "risk", "choices", "schema")


async def ask_question(context: UnitContext, args: dict[str, Any]) -> Any:
    """Return the answer to the question that `args` describe, from the trace if it is recorded there.

    Raises:
        TaskSuspended: Nobody answers now, or the files that the question depends on have changed.
        NikaError: The default is invalid, or the question's risk forbids it.
    """
    run, calls = context.run, context.calls
    arguments = {name: args[name] for name in _HASHED_ARGUMENTS if name in args}
    call_hash = calls.compute_hash(run.secrets.serialize_for_hash(("nika:prompt", arguments)))
    if "default" in args:
        arguments["default"] = get_default_answer(args)
    opened = QuestionOpened(context.unit, arguments=arguments, step=calls.step, call_hash=call_hash)
    if _is_approval(args):
        run.approvals[context.unit.key] = replace(opened, committed_count=calls.step)
    if run.reviews and run.reviews.is_answer_superseded(context):
        calls.discard_remaining_records()
        opened = replace(opened, committed_count=calls.step)
    if record := calls.find_recorded_result(call_hash):
        return await _replay_answer(context, opened, record)
    check_effect_allowed(context)
    response = await _collect_current_answer(context, opened)
    answered = QuestionAnswered(context.unit, call_hash=call_hash, answered_by=response.answered_by)
    calls.record_result(answered, EffectResult(response.value))
    return response.value


def _is_approval(args: dict[str, Any]) -> bool:
    """Return whether a "yes" authorizes the tasks after the question to run once."""
    return args.get("mode", "confirm") == "confirm" and "default" not in args and args.get("risk") != "low"


async def _replay_answer(context: UnitContext, opened: QuestionOpened, record: CallRecord) -> Any:
    run, value = context.run, unwrap_result(record)
    is_new_answer = context.unit.key in run.answered_keys
    if (reviews := run.reviews) and value is not False:
        if is_new_answer and not reviews.has_review(context):  # it was answered together with `from_task`
            await reviews.watch_question(context, opened.call_hash)
        if context.task.unit.key not in run.checkpoint.task_times:  # once applied, only new effects are withheld
            reviews.require_current_review(context, opened)
        reviews.note_answer(context, opened)
    if is_new_answer:
        context.task.calls.mark_executed()
    return value


async def _collect_current_answer(context: UnitContext, opened: QuestionOpened) -> QuestionResponse:
    """Open the question, and return its answer unless the reviewed files changed in the meantime."""
    run, reviews = context.run, context.run.reviews
    takes_default = "default" in opened.arguments and not (context.supervisor or run.question_handler)
    if reviews is None or (takes_default and not reviews.has_review(context)):
        run.journal.append(opened)
        return await _collect_answer(context, opened.arguments)
    replaced_files = await reviews.watch_question(context, opened.call_hash)
    run.journal.append(opened)
    reviews.require_current_review(context, opened)
    try:
        response = await _collect_answer(context, opened.arguments)
    except TaskSuspended:
        if replaced_files:
            reviews.report_replaced_question(context, replaced_files)
        raise
    if response.value is not False:
        await reviews.rescan_question(context)
        reviews.require_current_review(context, opened)
        reviews.note_answer(context, opened)
    return response


async def _collect_answer(context: UnitContext, arguments: dict[str, Any]) -> QuestionResponse:
    run = context.run
    question = run.journal.state.questions[str(context.unit)]  # with its secrets redacted
    if context.supervisor and (response := await context.supervisor.on_question_opened(question)):
        return response
    if run.question_handler:
        with context.suspend_timeout():
            async with run.control.interrupt_when_stopping(is_unwinding=context.task.is_unwinding, is_pausable=True):
                response = await run.question_handler(question)
        if response:
            return replace(response, value=run.secrets.detokenize_secrets(response.value))
    if "default" in arguments:
        return QuestionResponse(_parse_default(question, arguments), "default")
    raise TaskSuspended(WaitReason.QUESTION, question.message or "?")


def _parse_default(question: Question, arguments: dict[str, Any]) -> Any:
    if not can_answer("default", question.risk) and arguments["default"] is not False:
        raise NikaError("NIKA-FENCE-005", "only a person may answer a high-risk question, so its default is refused.")
    try:
        return parse_answer(replace(question, choices=arguments.get("choices")), arguments["default"])
    except UsageError:
        message = f"the default must be {describe_expected_answer(question)}."
        raise NikaError("NIKA-BUILTIN-PROMPT-002", message) from None
