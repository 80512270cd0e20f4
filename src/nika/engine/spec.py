"""What one attempt at a run is asked to do. It is plain data, in which secrets are tokens."""

from typing import Any

from msgspec import Struct

from nika.security.secrets import Secrets
from nika.trace.checkpoint import Checkpoint, Question
from nika.trace.events import RunStarted
from nika.trace.unit_key import UnitKey


class Answer(Struct, frozen=True):
    """An answer that a resume gives to a question of the previous attempt."""

    question: Question
    value: Any
    answered_by: str


class RunSpec(Struct, frozen=True, kw_only=True):
    """The inputs of one attempt.

    Attributes:
        manifest: The trace's first event. It also holds the `target_task` and `max_cost_usd` of the attempt.
        checkpoint: The state taken over from the previous attempt. `Run.begin` takes its call records.
        retry_interrupted: Whether to repeat unsafe effects that the previous attempt began and has no result for.
        user_name: The person who started the attempt.
        retained_failures: The keys of the failed units that the attempt does not run again.
        unreviewed_files: The files whose changes never make an answer stale, such as the workflow's own.
        virtual_start_ns: The time at which a virtual clock starts, if the workflow uses one.
    """

    id: str
    manifest: RunStarted
    inputs: dict[str, Any]
    checkpoint: Checkpoint
    answers: list[Answer] = []
    retry_interrupted: bool = False
    user_name: str = ""
    retained_failures: frozenset[UnitKey] = frozenset()
    unreviewed_files: tuple[str, ...] = ()
    virtual_start_ns: int = 0

    def collect_fingerprints(self, secrets: Secrets) -> dict[str, str]:
        """Return the fingerprint of each file that a recorded result depends on. Call it before `Run.begin`."""
        fingerprints: dict[str, str] = {}
        for records in self.checkpoint.call_records.values():
            for record in records:
                if record.read_fingerprints:
                    fingerprints |= secrets.detokenize_secrets(record.read_fingerprints)
        return fingerprints
