"""Fits a request to what its model accepts, before a protocol writes it."""

from msgspec.structs import replace

from nika.catalog.capabilities import Reasoning
from nika.catalog.providers import PROVIDERS
from nika.language.values import to_json
from nika.models.call_errors import build_call_error
from nika.models.failures import FailureKind
from nika.models.messages import Message, Request
from nika.models.protocols.base import EndpointState, RequestBuilder

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # what every provider reads
_MAX_INITIAL_MESSAGES = 2  # a system prompt and a task
_CALL_ID_LENGTH = 9  # Mistral accepts exactly this many letters and digits, and so does every other provider


def check_request(request: Request, endpoint: EndpointState) -> None:
    """Raise NIKA-INFER-001 if `request` needs something that the model does not offer and that cannot be dropped."""
    provider, reasoning = endpoint.provider, endpoint.capabilities.reasoning
    if provider.protocol == "systemone":
        raise build_call_error(request.model, "this decision model answers only `infer.classify`.", unbilled=True)
    if not provider.accepts_image_urls and any(image.url for message in request.messages for image in message.images):
        problem = f"{provider.title} does not fetch images. Save the image, and give it as `source: file`."
        raise build_call_error(request.model, problem, unbilled=True)
    if not provider.accepts_pdfs and any(image.is_pdf for message in request.messages for image in message.images):
        names = ", ".join(name for name, other in PROVIDERS.items() if other.accepts_pdfs)
        problem = f"{provider.title} takes no PDF in `vision`. Give its pages as images, or use a model of: {names}."
        raise build_call_error(request.model, problem, unbilled=True)
    if request.effort is None or reasoning is None or request.effort in reasoning.efforts:
        return
    if reasoning.efforts or reasoning == Reasoning():
        advice = f"Use one of: {', '.join(reasoning.efforts)}." if reasoning.efforts else "It does not reason."
        problem = f"`reasoning.effort` is `{request.effort}`, which this model does not offer. {advice}"
        raise build_call_error(request.model, problem, unbilled=True, kind=FailureKind.UNSUPPORTED_EFFORT)


def fit_request(request: Request, builder: RequestBuilder) -> Request:
    """Return `request` without what the model is known to refuse, and note in `builder` what that drops."""
    capabilities = builder.endpoint.capabilities
    if capabilities.output_tokens and (request.max_tokens or 0) > capabilities.output_tokens:
        request = replace(request, max_tokens=capabilities.output_tokens)
    if request.temperature is not None and not capabilities.accepts_temperature:
        builder.dropped_options.append("temperature")
        request = replace(request, temperature=None)
    if request.thinking is not None and capabilities.reasoning == Reasoning():  # it never reasons
        if request.thinking:
            builder.dropped_options.append("thinking")
        request = replace(request, thinking=None)
    if len(request.messages) > _MAX_INITIAL_MESSAGES:
        request = _fit_history(request, builder)
    return request


def _fit_history(request: Request, builder: RequestBuilder) -> Request:
    """Fit the earlier turns of an agent, which another model may have written."""
    stale_reasoning = builder.endpoint.stale_reasoning
    if "tool" in [message.role for message in request.messages if message.images]:
        request = _fit_tool_images(request, builder)
    if not builder.allow_option("original call ids"):
        request = replace(request, messages=tuple(map(_shorten_call_ids, request.messages)))
    if stale_reasoning:
        messages = (
            replace(message, provider_metadata=None) if _hash_reasoning(message) in stale_reasoning else message
            for message in request.messages
        )
        request = replace(request, messages=tuple(messages))
    return request


def discard_reasoning(request: Request, endpoint: EndpointState) -> bool:
    """Keep the reasoning in the history of `request` out of later requests. Return whether it had any.

    A provider signs reasoning together with the history before it, and refuses it once that history is compacted.
    """
    hashes = {_hash_reasoning(message) for message in request.messages if message.provider_metadata}
    endpoint.stale_reasoning |= hashes
    return bool(hashes)


def _hash_reasoning(message: Message) -> int:
    return hash(to_json(message.provider_metadata))


def _shorten_call_ids(message: Message) -> Message:
    from hashlib import sha256

    def shorten_id(call_id: str) -> str:
        return call_id and sha256(call_id.encode()).hexdigest()[:_CALL_ID_LENGTH]

    calls = tuple(replace(call, id=shorten_id(call.id)) for call in message.calls)
    return replace(message, calls=calls, call_id=shorten_id(message.call_id))


def _fit_tool_images(request: Request, builder: RequestBuilder) -> Request:
    if not builder.endpoint.capabilities.accepts_images:
        builder.rejected_options |= {"images"}
    media_types = _IMAGE_TYPES if builder.allow_option("images") else ()
    return replace(request, messages=tuple(_replace_images(message, media_types) for message in request.messages))


def _replace_images(message: Message, media_types: tuple[str, ...]) -> Message:
    """Return a tool's `message` with a placeholder for each image whose type is not in `media_types`."""
    omitted = [image for image in message.images if image.media_type not in media_types]
    if message.role != "tool" or not omitted:
        return message
    placeholders = [f"[An image ({image.media_type}) is omitted: this model cannot read it.]" for image in omitted]
    images = tuple(image for image in message.images if image.media_type in media_types)
    return replace(message, text="\n".join([message.text, *placeholders]).lstrip("\n"), images=images)
