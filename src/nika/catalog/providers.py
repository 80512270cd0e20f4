"""The model providers: each one's URL, its protocol, and how it deviates from that protocol."""

from typing import Any, Literal

from msgspec import Struct

ProtocolName = Literal["openai", "responses", "anthropic", "ollama", "systemone", "mock"]


class Provider(Struct, frozen=True, kw_only=True):
    """One provider, as the part of `model:` before the first `/` names it."""

    name: str  # the prefix of `model:`
    title: str
    protocol: ProtocolName = "openai"
    url: str = ""  # the complete endpoint
    origin_variable: str = ""  # for a provider with one address per customer, which replaces the origin in `url`
    is_local: bool = False
    key_header: str = ""  # the header that holds the key, if it is not a bearer token
    key_variables: tuple[str, ...] = ()  # the vendor's usual ones, read after NIKA_<ID>_API_KEY
    start_command: str = ""  # the command that starts a local server
    concurrency: int | None = 16  # concurrent calls, unless the project's `limits` say otherwise
    idle_timeout_seconds: float = 600.0  # a call without `timeout:` fails after this long without data
    max_temperature: float = 2.0
    limits_reasoning_tokens: bool = True  # its output limit covers reasoning, so that a call's cost has a ceiling
    accepts_image_urls: bool = True  # it fetches a remote image itself
    accepts_pdfs: bool = False  # in `vision`

    # Dialects of the OpenAI protocol.
    max_tokens_field: str = "max_tokens"
    seed_field: str | None = "seed"
    max_logprobs: int = 20  # 0: unsupported
    schema: Literal["json_schema", "json_object"] = "json_schema"
    streams_schema: bool = True
    requires_alternating_roles: bool = False  # it rejects an empty answer, and a user's message directly after a tool's
    needs_stream_options: bool = True  # a stream reports usage only when `stream_options` asks
    thinking_on_fields: dict[str, Any] = {}
    thinking_off_fields: dict[str, Any] = {}

    @property
    def url_variable(self) -> str:
        return f"NIKA_{self.name.upper()}_BASE_URL"

    @property
    def all_key_variables(self) -> tuple[str, ...]:
        return (f"NIKA_{self.name.upper()}_API_KEY", *self.key_variables)


_EFFORT_MEDIUM = {"reasoning_effort": "medium"}
_EFFORT_NONE = {"reasoning_effort": "none"}
_TEMPLATE_ON = {"chat_template_kwargs": {"enable_thinking": True}}
_TEMPLATE_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
_TYPE_ON = {"thinking": {"type": "enabled"}}
_TYPE_OFF = {"thinking": {"type": "disabled"}}

_ALL_PROVIDERS = (
    Provider(
        name="ollama",
        title="Ollama",
        protocol="ollama",
        url="http://127.0.0.1:11434/api/chat",
        is_local=True,
        start_command="ollama serve",
        concurrency=64,
        accepts_image_urls=False,
    ),
    Provider(
        name="lmstudio",
        title="LM Studio",
        url="http://127.0.0.1:1234/v1/chat/completions",
        is_local=True,
        start_command="lms server start",
        concurrency=4,
        accepts_image_urls=False,
    ),
    Provider(
        name="llamacpp",
        title="llama.cpp",
        url="http://127.0.0.1:8080/v1/chat/completions",
        is_local=True,
        start_command="llama-server -m MODEL.gguf",
        concurrency=4,
        thinking_on_fields=_TEMPLATE_ON,
        thinking_off_fields=_TEMPLATE_OFF,
    ),
    Provider(
        name="localai",
        title="LocalAI",
        url="http://127.0.0.1:8080/v1/chat/completions",
        is_local=True,
        start_command="local-ai run",
        concurrency=4,
    ),
    Provider(
        name="vllm",
        title="vLLM",
        url="http://127.0.0.1:8000/v1/chat/completions",
        is_local=True,
        start_command="vllm serve MODEL",
        concurrency=64,
        thinking_on_fields=_TEMPLATE_ON,
        thinking_off_fields=_TEMPLATE_OFF,
    ),
    Provider(
        name="mistral",
        title="Mistral",
        url="https://api.mistral.ai/v1/chat/completions",
        key_variables=("MISTRAL_API_KEY",),
        max_temperature=1.5,
        seed_field="random_seed",
        max_logprobs=0,
        requires_alternating_roles=True,
        needs_stream_options=False,
        thinking_on_fields={"reasoning_effort": "high"},
        thinking_off_fields=_EFFORT_NONE,
    ),
    Provider(
        name="anthropic",
        title="Anthropic",
        protocol="anthropic",
        url="https://api.anthropic.com/v1/messages",
        key_header="x-api-key",
        key_variables=("ANTHROPIC_API_KEY",),
        concurrency=32,
        max_temperature=1.0,
        seed_field=None,
        max_logprobs=0,
        accepts_pdfs=True,
    ),
    Provider(
        name="openai",
        title="OpenAI",
        url="https://api.openai.com/v1/responses",
        key_variables=("OPENAI_API_KEY",),
        concurrency=64,
        max_tokens_field="max_completion_tokens",
        thinking_on_fields=_EFFORT_MEDIUM,
        thinking_off_fields=_EFFORT_NONE,
        accepts_pdfs=True,
    ),
    Provider(
        name="azure",
        title="Azure OpenAI",
        url="https://RESOURCE.openai.azure.com/openai/v1/responses",
        origin_variable="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        key_variables=("AZURE_OPENAI_API_KEY",),
        concurrency=32,
        max_tokens_field="max_completion_tokens",
        thinking_on_fields=_EFFORT_MEDIUM,
        thinking_off_fields=_EFFORT_NONE,
        accepts_pdfs=True,
    ),
    Provider(
        name="openrouter",
        title="OpenRouter",
        url="https://openrouter.ai/api/v1/chat/completions",
        key_variables=("OPENROUTER_API_KEY",),
        concurrency=32,
        thinking_on_fields={"reasoning": {"enabled": True}},
        thinking_off_fields={"reasoning": {"enabled": False}},
        accepts_pdfs=True,
    ),
    Provider(
        name="huggingface",
        title="Hugging Face",
        url="https://router.huggingface.co/v1/chat/completions",
        key_variables=("HF_TOKEN",),
        max_logprobs=5,
        thinking_on_fields=_EFFORT_MEDIUM,
        thinking_off_fields=_EFFORT_NONE,
    ),
    Provider(
        name="nvidia",
        title="NVIDIA",
        url="https://integrate.api.nvidia.com/v1/chat/completions",
        key_variables=("NVIDIA_API_KEY",),
        concurrency=8,
        thinking_on_fields=_TEMPLATE_ON,
        thinking_off_fields=_TEMPLATE_OFF,
    ),
    Provider(
        name="moonshot",
        title="Moonshot",
        url="https://api.moonshot.ai/v1/chat/completions",
        key_variables=("MOONSHOT_API_KEY",),
        max_temperature=1.0,
        accepts_image_urls=False,
        requires_alternating_roles=True,
        seed_field=None,
        max_logprobs=0,
        thinking_on_fields=_TYPE_ON,
        thinking_off_fields=_TYPE_OFF,
    ),
    Provider(
        name="groq",
        title="Groq",
        url="https://api.groq.com/openai/v1/chat/completions",
        key_variables=("GROQ_API_KEY",),
        max_tokens_field="max_completion_tokens",
        max_logprobs=0,
        streams_schema=False,
        thinking_off_fields=_EFFORT_NONE,
    ),
    Provider(
        name="deepseek",
        title="DeepSeek",
        url="https://api.deepseek.com/chat/completions",
        key_variables=("DEEPSEEK_API_KEY",),
        concurrency=32,
        seed_field=None,
        schema="json_object",
        thinking_on_fields=_TYPE_ON,
        thinking_off_fields=_TYPE_OFF,
    ),
    Provider(
        name="gemini",
        title="Gemini",
        url="https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        key_variables=("GEMINI_API_KEY",),
        seed_field=None,
        max_logprobs=0,
        thinking_on_fields=_EFFORT_MEDIUM,
        thinking_off_fields=_EFFORT_NONE,
    ),
    Provider(
        name="xai",
        title="xAI",
        url="https://api.x.ai/v1/chat/completions",
        key_variables=("XAI_API_KEY",),
        max_tokens_field="max_completion_tokens",
        max_logprobs=8,
        limits_reasoning_tokens=False,
    ),
    Provider(
        name="scaleway",
        title="Scaleway",
        url="https://api.scaleway.ai/v1/chat/completions",
        key_variables=("SCALEWAY_API_KEY", "SCW_SECRET_KEY"),
        thinking_on_fields=_EFFORT_MEDIUM,
        thinking_off_fields=_EFFORT_NONE,
    ),
    Provider(
        name="typesafe",
        title="TypeSafe",
        protocol="systemone",
        url="https://api.typesafe.ai/v1/systemone",
        key_variables=("TYPESAFE_API_KEY",),
    ),
    Provider(name="mock", title="The mock", protocol="mock", concurrency=None, max_logprobs=0),
)

PROVIDERS: dict[str, Provider] = {provider.name: provider for provider in _ALL_PROVIDERS}
