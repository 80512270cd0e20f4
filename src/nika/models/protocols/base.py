"""The interface of a provider protocol. No protocol performs I/O."""

import os
from abc import ABC, abstractmethod
from urllib.parse import urlsplit

from msgspec import Struct

from nika.catalog.capabilities import Capabilities
from nika.catalog.providers import Provider
from nika.models.messages import Request
from nika.models.protocols.parsing import Json, ReplyParser


class EndpointState(Struct):
    """A model at an endpoint, and what this run has learned about it."""

    provider: Provider
    model_name: str  # without the provider's prefix
    url: str
    headers: dict[str, str]
    protocol: ProviderProtocol
    capabilities: Capabilities
    stale_reasoning: set[int] = set()  # the hashes of earlier turns' reasoning that the provider has refused
    rejected_options: dict[object, frozenset[str]] = {}  # by kind of request
    context_tokens: int = 0  # the `num_ctx` that Ollama was last asked to load the model with


class RequestBuilder(Struct):
    """A request's body, and which of its options the call could do without."""

    endpoint: EndpointState
    rejected_options: frozenset[str]
    body: Json = {}
    sent_options: list[str] = []
    dropped_options: list[str] = []

    def allow_option(self, option: str) -> bool:
        """Note that the request relies on `option` and return True, unless the model has rejected it before."""
        is_allowed = option not in self.rejected_options
        (self.sent_options if is_allowed else self.dropped_options).append(option)
        return is_allowed

    def add_option(self, option: str, fields: Json) -> bool:
        """Add `fields` to the body and return True, unless the model has rejected `option` before."""
        if option in self.rejected_options:
            self.dropped_options.append(option)
            return False
        if fields:
            self.body.update(fields)
            self.sent_options.append(option)
        return True


class ProviderProtocol(ABC):
    """How to address, authenticate, write and read the calls of one family of servers."""

    def resolve_url(self, provider: Provider) -> str:
        """Return the complete URL of the provider's chat endpoint."""
        if override := os.environ.get(provider.url_variable, "").strip():
            return override
        if provider.origin_variable and (origin := os.environ.get(provider.origin_variable, "").strip()):
            return origin.rstrip("/").removesuffix("/v1").removesuffix("/openai") + urlsplit(provider.url).path
        return provider.url

    def describe_url_variables(self, provider: Provider) -> str:
        """Return the environment variables that set the URL, for an error message."""
        return " or ".join(filter(None, (provider.origin_variable, provider.url_variable)))

    def describe_missing_model_fix(self, model_name: str) -> str:
        """Return the advice for a model that the server does not have."""
        return "Check the model's name."

    def build_headers(self, provider: Provider, api_key: str) -> dict[str, str]:
        """Return the headers that authenticate a request. `api_key` is empty if none is set."""
        if not api_key:
            return {}
        return {provider.key_header: api_key} if provider.key_header else {"authorization": f"Bearer {api_key}"}

    @abstractmethod
    def build_body(self, request: Request, builder: RequestBuilder, stream: bool) -> None:
        """Write `request` into `builder.body`."""

    @abstractmethod
    def create_parser(self, request: Request) -> ReplyParser:
        """Return a parser for the reply to `request`."""
