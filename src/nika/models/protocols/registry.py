"""Selects a provider's protocol, and imports only that one."""

from functools import cache

from nika.catalog.providers import ProtocolName, Provider
from nika.models.protocols.base import ProviderProtocol


def select_protocol(provider: Provider, url: str) -> ProviderProtocol:
    """Return the protocol that `provider` speaks at `url`: a path that ends in `/responses` selects that protocol."""
    is_responses_url = url.partition("?")[0].rstrip("/").endswith("/responses")
    return load_protocol("responses" if is_responses_url else provider.protocol)


@cache
def load_protocol(name: ProtocolName) -> ProviderProtocol:
    """Return the protocol called `name`. One that has no chat gets OpenAI's way to address and authenticate."""
    match name:
        case "anthropic":
            from nika.models.protocols.anthropic import AnthropicProtocol

            return AnthropicProtocol()
        case "ollama":
            from nika.models.protocols.ollama import OllamaProtocol

            return OllamaProtocol()
        case "responses":
            from nika.models.protocols.responses import ResponsesProtocol

            return ResponsesProtocol()
        case "openai" | "systemone" | "mock":
            from nika.models.protocols.openai import OpenAIProtocol

            return OpenAIProtocol()
