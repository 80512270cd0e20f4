"""The routes of triggers: the webhooks under `/hooks`, and the API that lists and fires triggers."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from nika.application.triggers.history import describe_deliveries, describe_triggers
from nika.application.triggers.server import TriggerServer
from nika.application.triggers.webhooks import authenticate_request, build_webhook_payload, find_delivery_key
from nika.errors import UsageError
from nika.project.triggers import Webhook
from nika.storage.delivery_queue import Receipt
from nika.trace.store import TraceStore
from nika.web.json_api import PageQuery, Query, build_json_response, parse_body, parse_query, read_body


class _FireBody(Struct, frozen=True, forbid_unknown_fields=True):
    body: Any = None
    path: str | None = None


class TriggerRoutes:
    """The handlers. Those that block are not coroutines, so Starlette calls them on threads."""

    def __init__(self, triggers: TriggerServer) -> None:
        self._triggers = triggers
        self._settings = triggers.settings

    async def receive_webhook(self, request: Request) -> Response:
        """Handle `POST /hooks/NAME`. The sender has no token, so an error names no other trigger."""
        trigger = self._settings.current.triggers.get(request.path_params["name"])
        if trigger is None or not isinstance(webhook := trigger.source, Webhook):
            raise UsageError("NIKA-TRIGGER-001", "there is no webhook at this address.")
        headers, body = request.headers, await read_body(request, webhook.max_body_bytes)
        authenticate_request(webhook, headers, body)
        payload = build_webhook_payload(webhook, headers, request.query_params, body)
        return _build_receipt_response(
            await self._triggers.accept_delivery(trigger, find_delivery_key(headers), payload)
        )

    def list_triggers(self, request: Request) -> Response:
        """Handle `GET /triggers`."""
        parse_query(request, Query)
        triggers = describe_triggers(self._settings.current, self._triggers.clock())
        return build_json_response({"triggers": triggers, "settings_error": self._settings.error})

    def list_deliveries(self, request: Request) -> Response:
        """Handle `GET /triggers/NAME/deliveries`."""
        query, settings = parse_query(request, PageQuery), self._settings.current
        trigger = settings.get_trigger(request.path_params["name"])
        return build_json_response(describe_deliveries(TraceStore(settings.root), trigger, query.limit, query.offset))

    async def fire_trigger(self, request: Request) -> Response:
        """Handle `POST /triggers/NAME/fire`."""
        values, key = await parse_body(request, _FireBody), find_delivery_key(request.headers)
        receipt = await self._triggers.fire_trigger(
            request.path_params["name"], key, body=values.body, path=values.path
        )
        return _build_receipt_response(receipt)

    async def retry_refused(self, request: Request) -> Response:
        """Handle `POST /triggers/NAME/retry`."""
        return build_json_response({"queued": await self._triggers.retry_refused(request.path_params["name"])})


def _build_receipt_response(receipt: Receipt) -> Response:
    return build_json_response({"delivery": receipt.delivery_id}, 202 if receipt.is_new else 200)
