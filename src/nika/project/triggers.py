"""A project's triggers: the schedules, webhooks and file patterns that start its workflows."""

import os
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import ClassVar

from msgspec import Struct

from nika.language.templates import TemplatedValue, find_templates
from nika.language.yaml_tree import Node


class MissedPolicy(StrEnum):
    """What becomes of the scheduled times that passed while no server was running."""

    SKIP = auto()
    LATEST = auto()
    ALL = auto()
    COMBINE = auto()  # one run, with their range in `run.missed`; only `arm:` selects it


class OverlapPolicy(StrEnum):
    """What becomes of a scheduled time at which the trigger's previous run has not ended."""

    SKIP = auto()
    QUEUE = auto()


class Schedule(Struct, frozen=True, kw_only=True):
    """A cron expression in a time zone. `max_missed_runs` limits `MissedPolicy.ALL` to the latest times."""

    kind: ClassVar[str] = "schedule"
    value_names: ClassVar[tuple[str, ...]] = ("name", "scheduled_for")

    cron: str
    timezone: str = "UTC"
    missed: MissedPolicy = MissedPolicy.LATEST
    max_missed_runs: int | None = None
    overlap: OverlapPolicy = OverlapPolicy.SKIP


class Webhook(Struct, frozen=True, kw_only=True):
    """`POST /hooks/NAME`, authenticated with the value of the environment variable `secret_env`."""

    kind: ClassVar[str] = "webhook"
    value_names: ClassVar[tuple[str, ...]] = ("name", "body", "headers", "query")

    secret_env: str
    max_body_bytes: int = 1 << 20


class FilePattern(Struct, frozen=True, kw_only=True):
    """A glob pattern. A matching file is complete once it has not changed for `settle_seconds`."""

    kind: ClassVar[str] = "files"
    value_names: ClassVar[tuple[str, ...]] = ("name", "path")

    pattern: str
    settle_seconds: float


type TriggerSource = Schedule | Webhook | FilePattern


class Trigger(Struct, frozen=True, kw_only=True):
    """One entry of `triggers` or of `arm`.

    Attributes:
        workflow: The workflow's path, relative to the project root.
        node: The entry as it is written, for the trust record and for the positions in error messages.
        when: A boolean, or a template that reads `trigger.*`, as the values of `inputs` may.
        concurrency: The maximum number of its runs that execute at once.
        max_queued: The maximum number of its deliveries that wait or execute.
    """

    name: str
    workflow: str
    source: TriggerSource
    node: Node
    when: TemplatedValue = True
    inputs: dict[str, TemplatedValue] = {}
    max_cost_usd: float | None = None
    concurrency: int = 4
    max_queued: int = 100_000

    @property
    def max_catch_up_runs(self) -> int:
        """The maximum number of runs that a server starts for the times that the trigger has missed."""
        match self.source:
            case Schedule(missed=MissedPolicy.ALL, max_missed_runs=limit):
                return min(limit or self.max_queued, self.max_queued)
            case Schedule(missed=MissedPolicy.LATEST | MissedPolicy.COMBINE):
                return 1
        return 0

    def format_source(self) -> str:
        """Return a phrase for what fires the trigger."""
        match self.source:
            case Schedule(cron=cron, timezone=timezone):
                return f"{cron} ({timezone})"
            case Webhook():
                return f"POST /hooks/{self.name}"
            case FilePattern(pattern=pattern):
                return pattern


def find_untrusted_inputs(triggers: Iterable[Trigger], root: str, workflow_path: str) -> dict[str, str]:
    """Return the inputs of a workflow that a webhook's sender or a file's name controls, each with a trigger's name."""
    real_path = os.path.realpath(os.path.join(root, workflow_path))
    return {
        name: trigger.name
        for trigger in triggers
        if not isinstance(trigger.source, Schedule)
        and os.path.realpath(os.path.join(root, trigger.workflow)) == real_path
        for name, value in trigger.inputs.items()
        if any(template.references for template in find_templates(value))
    }
