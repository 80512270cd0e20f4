"""`nika doctor`: what is set up, what is not, and how to fix it. It prints no key, and starts no MCP server."""

import argparse
import asyncio
import os
import platform
import shutil
import stat
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.providers import PROVIDERS
from nika.catalog.version import VERSION
from nika.cli.exit_status import ExitStatus
from nika.errors import NikaError, format_install_advice
from nika.http.client import HttpClient, HttpError, Response
from nika.models.endpoints import (
    list_key_variables,
    parse_origin_and_host,
    read_api_key,
    resolve_endpoint_url,
    resolve_ollama_base_url,
)
from nika.project.mcp_servers import read_server_declarations
from nika.project.settings import Project, load_project
from nika.security.sandbox.selection import NoSandboxError, find_working_backend
from nika.tools.mcp.config import load_server

type _CheckStatus = Literal["ok", "note", "problem"]  # a note: something optional is absent

_EXTRAS = {
    "embedded": ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"),
    "web": ("starlette", "uvicorn"),
    "temporal": ("temporalio",),
}
_STATUS_SYMBOLS = {"ok": "✔", "note": "○", "problem": "✖"}
_OLLAMA_TIMEOUT_SECONDS = 3
_MIN_FREE_BYTES = 100 * 2**20


class Check(Struct, frozen=True):
    """One line of the report. `--json` shows these field names."""

    name: str
    status: _CheckStatus
    detail: str
    fix: str | None = None


class _OllamaModel(Struct):
    name: str


class _OllamaTags(Struct):
    models: list[_OllamaModel] | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")
    parser.add_argument("--config", metavar="DIR", help="take the settings and MCP servers from this directory")


def run(args: argparse.Namespace) -> int:
    checks = list(_run_checks(args.config))
    is_healthy = all(check.status != "problem" for check in checks)
    if args.json:
        print(msgspec.json.encode({"ok": is_healthy, "checks": checks}).decode())
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            print(f"{_STATUS_SYMBOLS[check.status]} {check.name:<{width}}  {check.detail}")
            if check.fix:
                print(f"  {'':<{width}}  → {check.fix}")
    return ExitStatus.OK if is_healthy else ExitStatus.USAGE


def _run_checks(config: str | None) -> Iterator[Check]:
    yield Check("python", "ok", f"nika-py {VERSION} on Python {platform.python_version()} ({sys.executable})")
    try:
        project = load_project(config=config)
    except NikaError as error:
        root = os.path.realpath(".")
        project = Project(root=root, config=os.path.realpath(config or root))
        yield Check("settings", "problem", error.message, f"Correct it; `nika explain {error.code}` says more.")
    else:
        settings = os.path.join(project.config, "nika.yaml")
        yield Check("settings", "ok", settings if os.path.exists(settings) else "no nika.yaml, so the defaults apply")
    if not project.trusted:
        detail = "its `sandbox: off`, MCP servers, triggers or alerts do not apply yet"
        yield Check("trust", "note", detail, "Review and accept them with `nika trust`.")
    yield _check_sandbox(project)
    yield _check_state_directory(project.root)
    for extra, modules in _EXTRAS.items():
        if all(map(find_spec, modules)):
            yield Check(f"extra {extra}", "ok", "installed")
        else:
            yield Check(f"extra {extra}", "note", "not installed", format_install_advice(extra))
    yield from _check_providers()
    yield _check_ollama()
    yield from _check_mcp_servers(project)


def _check_sandbox(project: Project) -> Check:
    if not project.sandbox:
        return Check("sandbox", "note", "off: processes run unconfined", "Remove `sandbox: off` from nika.yaml.")
    try:
        backend = find_working_backend(project.sandbox_backend, repeat_self_test=True)
    except NoSandboxError as error:
        return Check("sandbox", "problem", f"none works, so `exec:` is refused. {error.causes}", error.remedies)
    description = backend.describe_support()
    if description.limitation:
        return Check("sandbox", "note", f"{description.mechanism}; {description.limitation}", description.remedy)
    return Check("sandbox", "ok", description.mechanism)


def _check_state_directory(root: str) -> Check:
    from nika.trace.store import TraceStore

    store = TraceStore(root)
    exists = os.path.lexists(store.state_directory)
    if exists and not os.path.isdir(store.state_directory):
        return Check("state", "problem", ".nika is not a directory", "Move it out of the way.")
    directory = store.state_directory if exists else root
    if not os.access(directory, os.R_OK | os.W_OK | os.X_OK):
        return Check(
            "state", "problem", f"{directory} cannot be written", "Change its owner, or run from another directory."
        )
    if (free_bytes := shutil.disk_usage(directory).free) < _MIN_FREE_BYTES:
        return Check(
            "state", "problem", f"only {free_bytes >> 20} MiB free for traces", "Free some with `nika trace rm`."
        )
    if not exists:
        return Check("state", "ok", "no .nika/ yet; the first run makes it")
    if stat.S_IMODE(os.stat(directory).st_mode) & 0o077:
        return Check("state", "note", "other users can read .nika/ until the next run", "chmod 700 .nika")
    if not os.path.exists(f"{directory}/.gitignore") and store.list_run_ids():
        return Check("state", "problem", "git does not ignore .nika/", "echo '*' > .nika/.gitignore")
    return Check("state", "ok", f".nika/ is private; traces: {len(store.list_run_ids())}")


def _check_providers() -> Iterator[Check]:
    keyless_providers = []
    for provider in PROVIDERS.values():
        url, name = resolve_endpoint_url(provider), f"provider {provider.name}"
        is_overridden = bool(os.environ.get(provider.url_variable, "").strip())
        has_origin = bool(os.environ.get(provider.origin_variable, "").strip())
        address_variable = provider.url_variable if is_overridden else provider.origin_variable
        if (is_overridden or has_origin) and not (
            parse_origin_and_host(url)[1] and url.lower().startswith(("http://", "https://"))
        ):
            yield Check(name, "problem", f"{address_variable} is not a URL", f"Give one such as {provider.url}.")
        elif is_overridden and provider.protocol != "ollama" and urlsplit(url).path.rstrip("/") in ("", "/v1"):
            detail = f"{provider.url_variable} is used as written, and names no endpoint"
            yield Check(name, "problem", detail, f"Give the whole path, as in {provider.url}.")
        elif provider.origin_variable and not is_overridden and has_origin != bool(read_api_key(provider, url)):
            missing_variable = provider.key_variables[0] if has_origin else provider.origin_variable
            yield Check(name, "note", f"{missing_variable} is not set", "Set it to use this provider.")
        elif read_api_key(provider, url):
            variable = next(key for key in list_key_variables(provider, url) if os.environ.get(key, "").strip())
            yield Check(name, "ok", f"{parse_origin_and_host(url)[0]}, with the key in {variable}")
        elif is_overridden:
            yield Check(name, "ok", f"{parse_origin_and_host(url)[0]}, with no key")
        elif provider.key_variables:
            keyless_providers.append(provider)
    if keyless_providers:
        names = ", ".join(provider.name for provider in keyless_providers)
        yield Check(
            "providers",
            "note",
            f"no key for {names}",
            f"To use one, set its key: {keyless_providers[0].key_variables[0]}=…",
        )


def _check_ollama() -> Check:
    """Probe Ollama. No response is a problem only if the user configured its address."""
    provider = PROVIDERS["ollama"]
    is_configured = any(os.environ.get(variable) for variable in ("OLLAMA_HOST", provider.url_variable))
    failure_status: _CheckStatus = "problem" if is_configured else "note"
    display_address, _ = parse_origin_and_host(resolve_ollama_base_url())
    fix = f"Start it with `{provider.start_command}`, or set OLLAMA_HOST to where it is."

    async def fetch_tags() -> Response:
        http, key = HttpClient(), read_api_key(provider, resolve_endpoint_url(provider))
        headers = {"authorization": f"Bearer {key}"} if key else {}
        try:
            return await http.request(
                "GET", f"{resolve_ollama_base_url()}/api/tags", headers=headers, timeout=_OLLAMA_TIMEOUT_SECONDS
            )
        finally:
            await http.aclose()

    try:
        response = asyncio.run(fetch_tags())
        models = msgspec.json.decode(response.body, type=_OllamaTags).models
    except HttpError as error:
        return Check("ollama", failure_status, f"no answer at {display_address}: {error.reason}", fix)
    except msgspec.MsgspecError, UnicodeError:
        detail = f"{display_address} answers with status {response.status}, but not as Ollama does"
        return Check("ollama", failure_status, detail, fix)
    if not models:
        return Check("ollama", "note", f"{display_address} has no models", "Get one with `ollama pull MODEL`.")
    return Check("ollama", "ok", f"{display_address} has {', '.join(model.name for model in models)}")


def _check_mcp_servers(project: Project) -> Iterator[Check]:
    try:
        declarations = read_server_declarations(project.config)  # even if nika.yaml is invalid
    except NikaError as error:
        yield Check("mcp", "problem", error.message, "Correct that file.")
        return
    if not declarations:
        yield Check("mcp", "ok", "no servers are declared")
    project = replace(project, mcp_servers=declarations, trusted=True)  # validating an entry starts nothing
    for name in sorted(declarations):
        secrets: list[str] = []
        try:
            server = load_server(name, project, secrets.append)
        except NikaError as error:
            entry = declarations[name].entry
            status: _CheckStatus = "note" if isinstance(entry, dict) and entry.get("disabled") is True else "problem"
            yield Check(f"mcp {name}", status, error.message, "Correct its entry, or set what it needs.")
            continue
        target = parse_origin_and_host(server.url)[0] if server.url else server.command
        if any(secret in target or target in secret for secret in secrets):
            target = "named by a variable"
        program = os.path.join(server.cwd, server.command) if "/" in server.command else server.command
        if server.url or shutil.which(program, path=server.env.get("PATH")):
            yield Check(f"mcp {name}", "ok", f"{'HTTP' if server.url else 'stdio'}: {target}")
        else:
            yield Check(f"mcp {name}", "problem", f"no such program: {target}", "Install it, or correct `command`.")
