"""A "no" triggers no effect, other than one that the author wrote for a "no" alone."""

from collections.abc import Iterator

from nika.audit.answers import Question, TaskAddress
from nika.audit.context import AnalysisContext
from nika.audit.denials import DenialAnalysis, DeniedTask, find_answer_output, get_denial_analysis
from nika.audit.effects import get_effects, get_verb_span
from nika.language.directives import is_question
from nika.language.findings import Finding, Hint

_HINT = "unproven-consent"


def check_consent(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report effects that follow a "no": as an error if that is proven for a person's answer, or else as a hint."""
    if context.caller:
        return  # the analysis of its file covers an inline workflow
    analysis = get_denial_analysis(context)
    for denied_task in analysis.denied_tasks:
        task_context, name = denied_task.address
        if get_effects(task_context)[name].is_external and (finding := _build_finding(analysis, denied_task)):
            yield finding
    for member in dict.fromkeys(address.context for address in analysis.skip_masks):
        yield from _check_dependents_of_skipped(analysis, member)


def _build_finding(analysis: DenialAnalysis, denied_task: DeniedTask) -> Finding | Hint | None:
    address, denials, loop = denied_task
    name, span = address.name, get_verb_span(address.task)
    if address.context.portable and (mask := denials.certain & denials.required & analysis.person_mask):
        gate_name = _get_last_question(analysis, mask)[-1].name
        detail = f'`{name}` acts when the answer to `{gate_name}` is "no", and the specification allows no effect then.'
        return Finding("NIKA-SEC-014", detail, span, name, "Remove the task, or check without `--portable`.")
    denials = denials.select(~denials.required)
    if not denials.mask:
        return None
    person_denials = denials.certain & analysis.person_mask
    question = _get_last_question(analysis, person_denials or denials.mask)
    gate_name = question[-1].name
    fix = _suggest_until(question, loop) if loop else _suggest_condition(question, address.context)
    iteration = f" in the next iteration of `{loop.name}`" if loop else ""
    if not denials.certain:
        detail = f'It is not certain that `{name}` is skipped{iteration} when the answer to `{gate_name}` is "no".'
        return Hint(_HINT, detail, span, name, fix)
    detail = (
        f'`{name}` acts{iteration} even when the answer to `{gate_name}` is "no": '
        "a declined question succeeds, with false."
    )
    return Finding("NIKA-SEC-014", detail, span, name, fix) if person_denials else Hint(_HINT, detail, span, name, fix)


def _check_dependents_of_skipped(analysis: DenialAnalysis, context: AnalysisContext) -> Iterator[Hint]:
    """Report effects after a task that a "no" skips, since the dependents of a skipped task still run, on null.

    The specification accepts such a path, so this is only a hint. `after: terminal` counts as deliberate.
    """
    run_masks: dict[str, int] = {}  # the denials under which each task runs after a skipped one
    for task in context.sorted_tasks:
        if task.when is not True or task.for_each or is_question(task):
            continue
        passing = blocked = 0
        for edge in task.edges:
            skip_mask = analysis.skip_masks.get(TaskAddress(context, edge.producer), 0)
            if "failure" not in edge.accepted_statuses and "success" in edge.accepted_statuses:
                passing |= skip_mask | run_masks.get(edge.producer, 0)
            if "skipped" not in edge.accepted_statuses:
                blocked |= skip_mask
        run_masks[task.name] = passing & ~blocked
        if run_masks[task.name] and get_effects(context)[task.name].is_external:
            question = _get_last_question(analysis, run_masks.pop(task.name))  # fixing this task fixes its dependents
            detail = (
                f'`{task.name}` acts even when the answer to `{question[-1].name}` is "no": a task that it follows is '
                "then skipped, which does not stop it."
            )
            yield Hint(_HINT, detail, get_verb_span(task), task.name, _suggest_condition(question, context))


def _get_last_question(analysis: DenialAnalysis, mask: int) -> Question:
    return analysis.questions[mask.bit_length() - 1]


def _suggest_condition(question: Question, context: AnalysisContext) -> str:
    """Return how to run a task of `context` only after a "yes" to `question`."""
    holders, caller_name = {address.context: address for address in question}, ""
    while context not in holders and context.caller:
        context, call = context.caller
        caller_name = f" to `{call.name}`"
    holder = holders[context]
    preparation, suffix = _describe_answer_output(question, holder)
    binding = f'`with: {{go: "${{{{ tasks.{holder.name}.output{suffix} }}}}"}}`'
    return f'{preparation}Add {binding} and `when: "${{{{ with.go == true }}}}"`{caller_name}.'


def _suggest_until(question: Question, loop: TaskAddress) -> str:
    preparation, suffix = _describe_answer_output(question, loop)
    return (
        f'{preparation}To stop at a "no", write `until: "${{{{ !loop.output{suffix} }}}}"`; '
        f'to repeat until a "yes", write `until: "${{{{ loop.output{suffix} }}}}"`.'
    )


def _describe_answer_output(question: Question, holder: TaskAddress) -> tuple[str, str]:
    """Return the advice to export the answer from `holder`, if that is needed, and its path in the output."""
    if holder == question[-1]:
        return "", ""
    if output_name := find_answer_output(question, holder):
        return "", f".{output_name}"
    return f"Make the answer the output `approved` of `{holder.name}`. ", ".approved"
