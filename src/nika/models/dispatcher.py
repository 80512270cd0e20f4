"""Decides when a run's model calls are sent, and sends a call again if the provider was too busy to take it.

It runs in the executor, below the engine, which sees only a call's final result. A refused request costs nothing, so
it needs no reservation of its own and is not in the trace.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from nika.errors import NikaError
from nika.language.values import to_json
from nika.models.backoff import ProviderBackoff
from nika.models.failures import FailureKind, get_failure_kind
from nika.models.messages import Reply, Request, ScoringRequest
from nika.models.token_estimate import estimate_tokens

if TYPE_CHECKING:
    from nika.models.shared_limits import SharedLimits
    from nika.project.settings import Project, ProviderLimits

type Sender = Callable[[], Awaitable[Reply]]
type WaitContext = Callable[[], AbstractContextManager[None]]


class CallDispatcher:
    """The back-offs of one run's providers, and its share of the project's `limits`. It must be closed."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._backoffs: dict[str, ProviderBackoff] = {}
        self._shared_limits: SharedLimits | None = None

    async def dispatch(
        self, request: Request | ScoringRequest, send: Sender, suspend_timeout: WaitContext | None = None
    ) -> Reply:
        """Return the result of `send`, which makes one request for `request`.

        `suspend_timeout` is entered while the call is queued behind others, but not during its own back-off.

        Raises:
            NikaError: The call failed, or the provider kept refusing it.
        """
        provider, queue_wait = request.model.partition("/")[0], suspend_timeout or nullcontext
        backoff = self._backoffs.get(provider) or self._backoffs.setdefault(provider, ProviderBackoff())
        limits = self._project.limits.get(provider)
        refusal_count = 0
        while True:
            if (attempt := backoff.try_acquire()) is None:
                with queue_wait():
                    attempt = await backoff.acquire()
            try:
                reply = await (self._send_within_limits(request, send, limits, queue_wait) if limits else send())
            except NikaError as error:
                kind = get_failure_kind(error)
                if not error.unbilled or kind not in (FailureKind.RATE_LIMITED, FailureKind.OVERLOADED):
                    raise
                refusal_count += 1
                delay = backoff.record_refusal(attempt, kind, error.details.get("retry_after_secs"), refusal_count)
                if delay is None:
                    raise
            else:
                backoff.record_success(attempt)
                return reply
            finally:
                backoff.release()
            await asyncio.sleep(delay)

    async def aclose(self) -> None:
        if self._shared_limits:
            await self._shared_limits.aclose()

    async def _send_within_limits(
        self, request: Request | ScoringRequest, send: Sender, limits: ProviderLimits, queue_wait: WaitContext
    ) -> Reply:
        if self._shared_limits is None:
            from nika.models.shared_limits import SharedLimits

            self._shared_limits = SharedLimits(self._project.root)
        tokens = _estimate_call_tokens(request) if limits.tokens_per_minute else 0
        with queue_wait():
            call_id = await self._shared_limits.acquire(request.model.partition("/")[0], limits, tokens)
        try:
            reply = await send()
            tokens = reply.usage.input_tokens + reply.usage.output_tokens if reply.usage else tokens
            return reply
        except NikaError as error:
            tokens = 0 if error.unbilled else tokens
            raise
        finally:
            self._shared_limits.release(call_id, tokens)


def _estimate_call_tokens(request: Request | ScoringRequest) -> int:
    if isinstance(request, ScoringRequest):
        return estimate_tokens(to_json(request.text))
    messages = [(message.text, [call.args for call in message.calls]) for message in request.messages]
    return estimate_tokens(to_json([messages, request.tools, request.schema])) + (request.max_tokens or 0)
