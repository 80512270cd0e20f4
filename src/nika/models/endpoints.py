"""Resolves a provider's URL and API key from the environment."""

import os
from functools import lru_cache
from urllib.parse import urlsplit

from nika.catalog.formatting import format_suggestion
from nika.catalog.providers import PROVIDERS, Provider
from nika.errors import NikaError
from nika.models.protocols.registry import load_protocol

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MIN_RESPONSES_OUTPUT_TOKENS = 16


def get_provider(model: str) -> Provider:
    """Return the provider that `model` names, or raise NIKA-PROVIDER-001."""
    prefix, _, name = model.partition("/")
    if name and prefix in PROVIDERS:
        return PROVIDERS[prefix]
    advice = format_suggestion(prefix, PROVIDERS) if name else ""
    raise NikaError(
        "NIKA-PROVIDER-001",
        f"`{model}` is not `provider/name` with a known provider.{advice} `nika catalog` lists them.",
        unbilled=True,
    )


def resolve_endpoint_url(provider: Provider | str) -> str:
    """Return the complete URL of the chat endpoint of `provider`, which may be given by name."""
    if isinstance(provider, str):
        provider = PROVIDERS[provider]
    return load_protocol(provider.protocol).resolve_url(provider)


def resolve_request_url(provider: Provider, *, has_small_limit: bool) -> str:
    """Return the URL for a chat request. `has_small_limit`: its output limit is under MIN_RESPONSES_OUTPUT_TOKENS.

    The Responses API refuses a very small limit, and a limit is never raised. So such a request goes to the same
    vendor's chat completions, unless the user has named the endpoint.
    """
    url = resolve_endpoint_url(provider)
    if has_small_limit and url.endswith("/responses") and not os.environ.get(provider.url_variable, "").strip():
        return url.removesuffix("responses") + "chat/completions"
    return url


def resolve_ollama_base_url() -> str:
    """Return Ollama's URL without an API path or a trailing slash."""
    return resolve_endpoint_url("ollama").removesuffix("/api/chat")


def list_key_variables(provider: Provider, url: str) -> tuple[str, ...]:
    """Return the variables whose key may be sent to `url`. Other vendors behind `openai/` never get OpenAI's key."""
    if provider.name == "openai" and url != provider.url:
        host = parse_origin_and_host(url)[1]
        if host not in _LOOPBACK_HOSTS and not host.endswith(".openai.com"):
            return provider.all_key_variables[:1]
    return provider.all_key_variables


def read_api_key(provider: Provider, url: str) -> str:
    """Return the API key to send to `url`, or an empty string if none is set."""
    for variable in list_key_variables(provider, url):
        if key := os.environ.get(variable, "").strip():
            return key
    return ""


def list_api_keys(model: str) -> list[str]:
    """Return every API key that the environment holds for the provider of `model`, for masking."""
    prefix = model.partition("/")[0]
    provider = PROVIDERS.get("ollama" if prefix == "decision" else prefix)
    variables = provider.all_key_variables if provider else ()
    return [key for variable in variables if (key := os.environ.get(variable, "").strip())]


@lru_cache(maxsize=64)
def parse_origin_and_host(url: str) -> tuple[str, str]:
    """Return the origin of `url`, which is safe to display (no user, path or query), and its host."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.hostname or ""
