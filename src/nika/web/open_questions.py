"""The questions of an attempt that wait for a person."""

from typing import NamedTuple

from nika.application.service import WorkflowService
from nika.trace.checkpoint import Question
from nika.trace.reducer import RunState
from nika.trace.status import RunStatus


class OpenQuestions(NamedTuple):
    """`is_answerable` is whether this server can accept answers to `questions` now."""

    questions: list[Question]
    is_answerable: bool


def get_open_questions(service: WorkflowService, run_id: str, state: RunState) -> OpenQuestions:
    """Return the open questions of the attempt `run_id`, whose trace has the state `state`."""
    if service.project.store.find_successor(run_id):
        return OpenQuestions([], is_answerable=False)
    if state.status is RunStatus.RUNNING and (handle := service.find_background_run(run_id)):
        return OpenQuestions(handle.get_suspended_questions(), is_answerable=True)
    return OpenQuestions(list(state.questions.values()), is_answerable=state.status is not RunStatus.RUNNING)
