"""The engine's effect executor inside a Temporal workflow. It queues each effect until a step delivers its result."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from random import Random

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.tools import TOOLS
from nika.engine import effects
from nika.engine.control import TaskSuspended
from nika.engine.effects import EffectRequest, EffectResult, ProgressCallback, TimeoutSuspender
from nika.errors import NikaError
from nika.models.messages import Reply
from nika.models.rate_limiter import RateLimiter
from nika.security.secrets import Secrets
from nika.temporal.messages import EffectInput, PayloadRef
from nika.temporal.payloads import PayloadStore
from nika.temporal.snapshot import RunSnapshot
from nika.trace.status import WaitReason


class PendingEffect(Struct):
    """An effect that has no result yet."""

    request: EffectRequest
    result: asyncio.Future[PayloadRef | None]
    on_progress: ProgressCallback | None
    on_start: Callable[[], None] | None = None  # resumes the unit's timeout when a worker takes the effect
    is_cancelled: bool = False

    @property
    def is_pure(self) -> bool:
        effect = self.request.effect
        tool = TOOLS.get(effect.tool) if isinstance(effect, effects.ToolEffect) else None
        is_pure_tool = tool is not None and not (tool.needs_permit or tool.uses_change_log)
        return is_pure_tool or isinstance(effect, effects.ComputeEffect)

    @property
    def is_model_call(self) -> bool:
        return isinstance(self.request.effect, effects.ChatEffect | effects.ScoreEffect)

    @property
    def is_batchable(self) -> bool:
        """Whether it only waits for a provider. Whatever uses the worker's machine is spread over the workers."""
        effect = self.request.effect
        if not isinstance(effect, effects.ChatEffect | effects.ScoreEffect):
            return False
        return not effect.request.model.startswith("embedded/")

    @property
    def is_at_most_once(self) -> bool:
        """Whether only the engine may decide to repeat it after its worker is lost."""
        return self.is_model_call or self.request.unsafe_description is not None


class WorkflowExecutor:
    """Implements `EffectExecutor` deterministically.

    Attributes:
        pending_effects: By effect ID, in the order in which the engine requested them.
        fingerprints: The latest fingerprint of each file that a result depends on.
        now_ns: The time of the current step, which the state machine sets.
    """

    def __init__(self, snapshot: RunSnapshot, secrets: Secrets, payloads: PayloadStore) -> None:
        self.rate_limiter = RateLimiter(snapshot.project.limits)
        self.pending_effects: dict[int, PendingEffect] = {}
        self.fingerprints = snapshot.spec.collect_fingerprints(secrets)
        self.now_ns = snapshot.started_ns
        self._secrets = secrets
        self._payloads = payloads
        self._random = Random(snapshot.random_seed)
        self._effect_count = 0

    async def execute(
        self,
        request: EffectRequest,
        on_progress: ProgressCallback | None = None,
        suspend_timeout: TimeoutSuspender | None = None,
    ) -> EffectResult:
        loop = asyncio.get_running_loop()
        self._effect_count = effect_id = self._effect_count + 1
        pending = self.pending_effects[effect_id] = PendingEffect(request, loop.create_future(), on_progress)
        try:
            with ExitStack() as queue_wait:
                if suspend_timeout and not pending.is_pure:
                    queue_wait.enter_context(suspend_timeout())
                    pending.on_start = queue_wait.close
                payload = await pending.result
        except asyncio.CancelledError:
            must_end_first = request.unsafe_description or isinstance(request.effect, effects.ProcessEffect)
            if must_end_first and effect_id in self.pending_effects:  # no unwind task may start while it runs
                pending.is_cancelled, pending.result = True, loop.create_future()
                await pending.result
            raise
        finally:
            self.pending_effects.pop(effect_id, None)
        return self._load_result(pending, payload) if payload else _handle_lost_result(pending)

    def is_idempotent(self, tool: str) -> bool:
        return False

    def get_time_ns(self) -> int:
        return self.now_ns

    def get_random_bits(self) -> int:
        return self._random.getrandbits(64)

    def store_request(self, effect_id: int) -> PayloadRef:
        """Return what a worker needs to execute a pending effect: the effect and its context."""
        request = self.pending_effects[effect_id].request
        return self._payloads.store_value((request.effect, request.context), self._secrets)

    def build_effect_input(self, effect_id: int) -> EffectInput:
        pending = self.pending_effects[effect_id]
        return EffectInput(
            effect_id,
            self.store_request(effect_id),
            is_at_most_once=pending.is_at_most_once,
            reports_start=pending.on_start is not None,
            reports_progress=pending.on_progress is not None,
        )

    def deliver_result(self, effect_id: int, payload: PayloadRef | None) -> None:
        """Complete an effect, if it is still pending. A `payload` of None means that its result was lost."""
        if (pending := self.pending_effects.pop(effect_id, None)) and not pending.result.done():
            pending.result.set_result(payload)

    def deliver_progress(self, effect_id: int) -> None:
        """Note that a worker has started an effect, or that the effect has produced output."""
        if pending := self.pending_effects.get(effect_id):
            if pending.on_start:
                pending.on_start()
            if pending.on_progress:
                pending.on_progress("")

    def _load_result(self, pending: PendingEffect, payload: PayloadRef) -> EffectResult:
        try:
            result = msgspec.convert(self._payloads.load_value(payload, self._secrets), EffectResult)
        except NikaError as error:
            return EffectResult(error=error.to_record())
        self.fingerprints |= result.read_fingerprints or {}
        if pending.is_model_call and not result.error:
            return replace(result, value=msgspec.convert(result.value, Reply))
        return result


def _handle_lost_result(pending: PendingEffect) -> EffectResult:
    """Return the error of a repeatable effect that exhausted its attempts. For any other effect, raise."""
    if description := pending.request.unsafe_description:
        message = f"{description} was interrupted when its worker was lost, and may or may not have happened."
        raise TaskSuspended(WaitReason.INDETERMINATE_EFFECT, f"NIKA-FENCE-006: {message}")
    if pending.is_model_call:
        raise effects.WorkerLostError
    message = "each worker that took this step was lost before it finished. See the workers' logs."
    return EffectResult(error=NikaError("NIKA-TEMPORAL-005", message, transient=True).to_record())
