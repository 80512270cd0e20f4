"""Runs a decision step. It is not recorded itself: each of its model calls is, like any other."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from msgspec import Struct

from nika.catalog.tools.decisions import split_by_model
from nika.catalog.tools.declaration import Tool
from nika.catalog.tools.mock_decisions import apply_mock_model
from nika.engine.calls.batch import run_entries, run_recorded_step
from nika.engine.calls.computation import compute
from nika.engine.calls.fallback import report_fallback
from nika.engine.calls.model import call_model
from nika.engine.context import UnitContext
from nika.errors import NikaError
from nika.models.failures import has_served_nothing
from nika.models.messages import Reply, Request, ScoringRequest
from nika.project.settings import Project
from nika.security.filters import check_prompt
from nika.tools.computations import Computation
from nika.tools.context import ModelContext
from nika.tools.loader import load_implementation
from nika.trace.events import TaskLogged
from nika.trace.spend import ZERO_SPEND


class _UnitModelContext(Struct, frozen=True):
    """The `ModelContext` through which a decision step makes calls on behalf of a unit."""

    context: UnitContext
    tool: str

    @property
    def project(self) -> Project:
        return self.context.run.project

    async def call_model(self, request: Request | ScoringRequest) -> Reply:
        return await call_model(self.context, request)

    async def run_computation(self, computation: Computation, args: dict[str, Any]) -> Any:
        return await compute(self.context, computation, args)

    async def run_entries(self, entries: Sequence[tuple[Any, Callable[[ModelContext], Awaitable[None]]]]) -> None:
        def run_work(work: Callable[[ModelContext], Awaitable[None]], entry_context: UnitContext) -> Awaitable[None]:
            return work(_UnitModelContext(entry_context, self.tool))

        await run_entries(self.context, [(identity, partial(run_work, work)) for identity, work in entries])

    async def run_recorded_step(self, identity: Any, produce: Callable[[], Awaitable[Any]]) -> Any:
        return await run_recorded_step(self.context, self.tool, identity, produce)

    def admit_texts(self, texts: list[str]) -> list[str]:
        tokenized_texts: list[str] = self.context.run.secrets.tokenize_secrets(texts)
        if patterns := self.context.task.policy.deny_prompt:
            check_prompt(patterns, tokenized_texts)
        return tokenized_texts

    def get_mean_call_cost(self) -> float:
        spend = self.context.run.checkpoint.spend.get(self.context.unit.accounts[-1], ZERO_SPEND)
        return spend.cost_usd / max(spend.model_calls, 1)

    def report_progress(self, message: str) -> None:
        if not self.context.calls.is_replaying:
            self.context.run.journal.append(TaskLogged(self.context.unit, level="info", message=message))


async def run_decision_step(context: UnitContext, tool: Tool, args: dict[str, Any]) -> Any:
    """Return the result of the decision step `tool` for the validated `args`.

    With a list of models, the next takes over if the first call to one served nothing. Their requests differ, so each
    is a call of its own, and a resume replays the failures too.
    """
    run_step, model_context = load_implementation(tool), _UnitModelContext(context, tool.name)
    candidates = split_by_model(apply_mock_model(args, context.task.definition.mock_model))
    for candidate, next_candidate in pairwise(candidates):
        first_step = context.calls.step
        try:
            return await run_step(candidate, model_context)
        except NikaError as error:
            if not has_served_nothing(error) or ("inputs" not in args and context.calls.step > first_step + 1):
                raise
            if not context.calls.is_replaying:
                report_fallback(context, next_candidate["model"], error)
    return await run_step(candidates[-1], model_context)
