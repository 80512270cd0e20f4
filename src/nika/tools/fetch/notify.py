"""`nika:notify`."""

import re
from typing import Any, Literal

from pyreqwest.http import Url

from nika.errors import NikaError
from nika.language.templates import format_as_text
from nika.tools.context import ToolContext
from nika.tools.fetch.exchange import Exchange
from nika.tools.fetch.request_body import encode_json_body

_MAX_DISCORD_CHARACTERS = 2000
_DISCORD_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\*_~`|>#[]<"})
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_DISCORD_MARKUP = r"(?m)(https?://[^\s<>]+)|([\\*_~`|\[\]<>]|^[#-])"
_SLACK_WEBHOOK = r"hooks\.slack(-gov)?\.com/services/.+"
_DISCORD_WEBHOOK = r"((canary|ptb)\.)?discord(app)?\.com/api(/v\d+)?/webhooks/[^/]+/[^/]+/?"

type ChatService = Literal["slack", "discord"]

NO_PREVIEW_FIELDS: dict[ChatService, dict[str, Any]] = {
    "slack": {"unfurl_links": False, "unfurl_media": False},
    "discord": {"flags": 4},
}


async def send_notification(args: dict[str, Any], context: ToolContext) -> None:
    """Send `message` to `target`, in the format of `channel`."""
    if args.get("channel") == "email":
        from nika.tools.fetch.smtp import send_email

        return await send_email(args["target"], _format_text(args), context)
    exchange = Exchange(context, "NIKA-BUILTIN-NOTIFY-002", args["target"], {"content-type": "application/json"})
    body = encode_json_body(_build_payload(args, exchange.url))
    async with exchange.apply_timeout():
        # The other redirects turn a POST into a GET, whose success would not mean that the message arrived.
        result = await exchange.send_request("POST", exchange.url, body, redirect_statuses=(307, 308))
    if not result.is_success:
        raise exchange.build_status_error(
            result, f"the webhook at {result.url.origin_ascii}"
        )  # the path is a credential


def detect_chat_service(target: Url) -> ChatService | None:
    """Return the service that the webhook `target` belongs to, if it is Slack or Discord."""
    address = f"{target.host_str}{target.path}"
    if re.fullmatch(_SLACK_WEBHOOK, address):
        return "slack"
    return "discord" if re.fullmatch(_DISCORD_WEBHOOK, address) else None


def build_webhook_payload(args: dict[str, Any], target: Url) -> dict[str, Any]:
    """Return the payload of `channel: webhook`. Slack and Discord refuse the general one, so they get their own."""
    message, severity = args["message"], args.get("severity", "info")
    if not (service := detect_chat_service(target)):
        return {"message": message, "severity": severity} | ({"data": args["data"]} if "data" in args else {})
    text = message if severity == "info" else f"[{severity}] {message}"
    if "data" in args:
        text += f"\n{format_as_text(args['data'])}"
    if service == "slack":
        return {"text": text.translate(_SLACK_ESCAPES), "mrkdwn": False}
    content = re.sub(_DISCORD_MARKUP, lambda match: match[1] or f"\\{match[2]}", text)
    return {"content": _truncate_for_discord(content), "allowed_mentions": {"parse": []}}


def _truncate_for_discord(content: str) -> str:
    units = content.encode("utf-16-le")  # Discord counts UTF-16 code units
    if len(units) <= 2 * _MAX_DISCORD_CHARACTERS:
        return content
    start = units[: 2 * (_MAX_DISCORD_CHARACTERS - 1)].decode("utf-16-le", "ignore")
    splits_escape = (len(start) - len(start.rstrip("\\"))) % 2
    return f"{start[:-1] if splits_escape else start}…"


def _format_text(args: dict[str, Any]) -> str:
    message, severity = args["message"], args.get("severity", "info")
    lines = [message if severity == "info" else f"{severity}: {message}"]
    return "\n".join([*lines, encode_json_body(args["data"]).decode()] if "data" in args else lines)


def _build_payload(args: dict[str, Any], target: Url) -> dict[str, Any]:
    channel = args.get("channel", "webhook")
    if channel == "webhook":
        return build_webhook_payload(args, target)
    text = _format_text(args)
    if channel == "slack":
        return {"text": text.translate(_SLACK_ESCAPES), "mrkdwn": False} | NO_PREVIEW_FIELDS["slack"]
    if len(content := text.translate(_DISCORD_ESCAPES)) > _MAX_DISCORD_CHARACTERS:
        raise NikaError(
            "NIKA-BUILTIN-NOTIFY-002",
            f"Discord takes {_MAX_DISCORD_CHARACTERS:,} characters, and this message has {len(content):,}. Shorten it.",
        )
    return {"content": content, "allowed_mentions": {"parse": []}} | NO_PREVIEW_FIELDS["discord"]
