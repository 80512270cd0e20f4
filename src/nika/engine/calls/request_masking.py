"""Masks secrets in a request to a model.

The audit follows a secret through expressions, but not through files, processes or tools. So every request is masked
just before it is sent, whatever route its text took. A secret is exempt only if the task's own workflow declares it
with an `egress` that names the task's verb. Providers' keys are never exempt, and nothing is exempt for a supervisor.
"""

from binascii import a2b_base64, b2a_base64

from msgspec.structs import replace

from nika.catalog.tools.decisions import DECISION_TOOLS
from nika.engine.context import UnitContext
from nika.errors import NikaError
from nika.language.model import Agent, Egress, InvokeRequest, InvokeTool, Verb
from nika.language.permits import matches_tool
from nika.models.messages import Image, Message, Request, ScoringRequest, ToolDefinition
from nika.security.secrets import Secrets
from nika.trace.unit_key import SupervisorCall

_DECISION_TOOL_NAMES = frozenset(tool.name for tool in DECISION_TOOLS)


def mask_request(context: UnitContext, request: Request | ScoringRequest) -> Request | ScoringRequest:
    """Return `request` with secrets masked. If it holds none, the result is `request` itself."""
    secrets = _select_secrets(context)
    if not secrets or _is_free_of_secrets(secrets, request):
        return request
    masked: Request | ScoringRequest
    if isinstance(request, ScoringRequest):
        masked = replace(
            request, text=secrets.mask_secrets(request.text), payload=secrets.mask_secrets(request.payload)
        )
    else:
        masked = replace(
            request,
            messages=tuple(_mask_message(secrets, message) for message in request.messages),
            tools=_mask_tools(secrets, request.tools),
            schema=secrets.mask_secrets(request.schema),
        )
    return request if masked == request else masked


def _is_free_of_secrets(secrets: Secrets, request: Request | ScoringRequest) -> bool:
    """Scan the whole request once, which settles the usual case. Images need their own scan."""
    if isinstance(request, Request) and any(message.images for message in request.messages):
        return False
    return secrets.mask_secrets(request) is request


def _select_secrets(context: UnitContext) -> Secrets:
    """Return the secrets that must not reach a model from this unit."""
    secrets, declared = context.run.secrets, context.task.workflow.definition.secrets
    if not declared or isinstance(context.unit.key[-1], SupervisorCall):
        return secrets
    verb = context.task.definition.verb
    return secrets.exclude_secrets(
        secret for secret in declared.values() if any(_allows_model_calls(rule, verb) for rule in secret.egress)
    )


def _allows_model_calls(rule: Egress, verb: Verb) -> bool:
    """Return whether `rule` covers the model calls of `verb`. As in the audit, `infer` covers decision tools."""
    if rule.host or rule.host_from_self:
        return False
    match verb:
        case Agent():
            return rule.to == "agent"
        case InvokeTool(tool=tool):
            return rule.to in ("infer", tool)
        case InvokeRequest(allow=patterns):
            return rule.to == "infer" or (rule.to in _DECISION_TOOL_NAMES and matches_tool(patterns, rule.to))
        case _:
            return rule.to == "infer"


def _mask_message(secrets: Secrets, message: Message) -> Message:
    """The provider's own metadata is left alone: the provider wrote it, and may have signed it."""
    return replace(
        message,
        text=secrets.mask_secrets(message.text),
        images=tuple(_mask_image(secrets, image) for image in message.images),
        calls=tuple(replace(call, args=secrets.mask_secrets(call.args)) for call in message.calls),
    )


def _mask_image(secrets: Secrets, image: Image) -> Image:
    if image.url:
        return replace(image, url=secrets.mask_secrets(image.url))
    data = a2b_base64(image.base64)
    masked = secrets.mask_binary(data)
    if image.is_pdf and (masked != data or secrets.mask_secrets(image.text) != image.text):
        message = "a PDF in `vision` contains a secret, which cannot be masked in it. Send its text, from nika:read."
        raise NikaError("NIKA-VISION-001", message)
    return image if masked == data else replace(image, base64=b2a_base64(masked, newline=False).decode())


def _mask_tools(secrets: Secrets, tools: tuple[ToolDefinition, ...]) -> tuple[ToolDefinition, ...]:
    """Unchanged tools keep their identity, because protocols cache each tool's encoded form on it."""
    if not tools or secrets.mask_secrets(tools) is tools:
        return tools
    return tuple(
        replace(
            tool, description=secrets.mask_secrets(tool.description), parameters=secrets.mask_secrets(tool.parameters)
        )
        for tool in tools
    )
