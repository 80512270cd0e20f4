"""The stored evaluations of a project. Each is a directory in `.nika/evaluations/`, which also holds its traces.

Invariant: the process that runs an evaluation holds the lock on its `lock` file, so a dead one never looks live.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress

import msgspec
from msgspec.structs import replace

from nika.errors import UsageError
from nika.evaluation.database import ResultDatabase
from nika.evaluation.results import Evaluation, EvaluationState
from nika.language.values import to_json
from nika.storage.atomic import write_atomically
from nika.storage.layout import StateDirectory
from nika.storage.locks import is_locked, lock_file
from nika.trace.blob_directories import is_run_id
from nika.trace.store import TraceStore


class CaseTraceStore(TraceStore):
    """The traces of the evaluation in `directory`. They are in no list of the project's runs."""

    def __init__(self, root: str, directory: str) -> None:
        super().__init__(root)
        self.state_directory = directory
        self.traces_directory = f"{directory}/traces"


class EvaluationStore(StateDirectory):
    """The evaluations of the project at `root`."""

    def get_directory(self, evaluation_id: str) -> str:
        return f"{self.state_directory}/evaluations/{evaluation_id}"

    def get_trace_store(self, evaluation_id: str) -> CaseTraceStore:
        return CaseTraceStore(self.root, self.get_directory(evaluation_id))

    def open_database(self, evaluation_id: str) -> AbstractContextManager[ResultDatabase]:
        return closing(ResultDatabase(f"{self.get_directory(evaluation_id)}/results.db"))

    def lock_evaluation(self, evaluation_id: str) -> AbstractContextManager[int]:
        """Hold the right to run an evaluation, and create its directory. Entering raises BlockingIOError if it runs."""
        return lock_file(f"{self.ensure_directory(f'evaluations/{evaluation_id}')}/lock", create=True)

    def write_summary(self, evaluation: Evaluation) -> None:
        write_atomically(f"{self.get_directory(evaluation.id)}/summary.json", to_json(evaluation))

    def read_summary(self, evaluation_id: str) -> Evaluation:
        """Return an evaluation without its cases, or raise UsageError if `evaluation_id` names no readable one."""
        directory = self.get_directory(evaluation_id)
        with suppress(OSError, msgspec.DecodeError):
            if is_run_id(evaluation_id):
                is_live = is_locked(f"{directory}/lock")
                with open(f"{directory}/summary.json", "rb") as file:
                    evaluation = msgspec.json.decode(file.read(), type=Evaluation)
                has_stopped = evaluation.state is EvaluationState.RUNNING and not is_live
                return replace(evaluation, state=EvaluationState.INTERRUPTED) if has_stopped else evaluation
        raise UsageError("NIKA-USAGE-002", f"there is no evaluation {evaluation_id!r} in this project.")

    def iter_summaries(self) -> Iterator[Evaluation]:
        """Yield the readable evaluations without their cases, newest first."""
        directory = f"{self.state_directory}/evaluations"
        for evaluation_id in sorted(os.listdir(directory), reverse=True) if os.path.isdir(directory) else ():
            with suppress(UsageError):
                yield self.read_summary(evaluation_id)

    def find_baseline(self, name: str, workflow_name: str) -> Evaluation:
        """Return the complete evaluation that `name` selects: an ID, its suffix, or `last` of `workflow_name`.

        Raises:
            UsageError: There is none.
        """
        for evaluation in self.iter_summaries():
            is_named = name in (evaluation.id, evaluation.id.rpartition("-")[2])
            is_selected = evaluation.workflow == workflow_name if name == "last" else is_named
            if is_selected and evaluation.state is EvaluationState.COMPLETE:
                return evaluation
        subject = f"of `{workflow_name}`" if name == "last" else f"`{name}`"
        message = f"there is no complete evaluation {subject} in this project. Evaluate once without `baseline`."
        raise UsageError("NIKA-USAGE-002", message)

    def load_cases(self, evaluation: Evaluation) -> Evaluation:
        """Return the complete `evaluation` with every run and every changed case."""
        with self.open_database(evaluation.id) as database:
            results = [
                replace(result, cases=list(database.iter_results(index)), changes=list(database.iter_changes(index)))
                for index, result in enumerate(evaluation.results)
            ]
        return replace(evaluation, results=results)
