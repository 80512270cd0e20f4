"""Executes effects on this machine, for a run in this process or for a Temporal worker."""

import asyncio
import os
import time
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any, assert_never

from msgspec.structs import replace

from nika.catalog.tools import TOOLS
from nika.engine.effects import (
    ChatEffect,
    ClaimItemsEffect,
    ComputeEffect,
    Effect,
    EffectRequest,
    EffectResult,
    ListToolsEffect,
    ProcessEffect,
    ProgressCallback,
    ReleaseItemsEffect,
    ScanEffect,
    ScoreEffect,
    TimeoutSuspender,
    ToolEffect,
)
from nika.engine.spec import RunSpec
from nika.errors import NikaError, build_internal_error
from nika.language.permits import Permits, matches_tool
from nika.language.values import to_plain
from nika.models.messages import Reply
from nika.models.rate_limiter import RateLimiter
from nika.project.mcp_servers import can_match_server
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard
from nika.security.secrets import Secrets
from nika.tools.context import EffectContext, RunResources, ToolContext
from nika.tools.loader import load_implementation, run_computation

if TYPE_CHECKING:
    from nika.executors.item_claims import StoredItemClaims, TransientItemClaims
    from nika.tools.change_recorder import ChangeRecorder
    from nika.tools.functions import FunctionRegistry


class LocalExecutor:
    """Implements `EffectExecutor`. It imports the code of each kind of effect on first use, and must be closed.

    Args:
        spec: The attempt whose file changes to record. Without it, none are.

    Attributes:
        fingerprints: The latest fingerprint of each file that a result depends on, by name.
    """

    get_time_ns = staticmethod(time.time_ns)
    keeps_items = True  # if false, `once_by` neither reads nor changes the project's keys

    def __init__(
        self,
        project: Project,
        secrets: Secrets,
        functions: FunctionRegistry | None = None,
        *,
        spec: RunSpec | None = None,
    ) -> None:
        self.project = project
        self.rate_limiter = RateLimiter(project.limits)
        self.fingerprints: dict[str, str] = {}
        self._secrets = secrets
        self._functions = functions
        self._spec = spec
        self._resources = RunResources()
        self._server_credentials = Secrets()  # of MCP servers; they are masked irreversibly in the servers' results
        self._file_guards: dict[Permits, FileAccessGuard] = {}

    def get_random_bits(self) -> int:
        return int.from_bytes(os.urandom(8))

    def is_idempotent(self, tool: str) -> bool:
        functions = self._find_registry(tool)
        return functions is not None and functions.is_idempotent(tool)

    async def aclose(self) -> None:
        """Close the run's connections, workers and MCP servers."""
        await self._resources.aclose()

    async def execute(
        self,
        request: EffectRequest,
        on_progress: ProgressCallback | None = None,
        suspend_timeout: TimeoutSuspender | None = None,
    ) -> EffectResult:
        effect_context = request.context
        if isinstance(request.effect, ProcessEffect) and effect_context.permits.state_directory:
            # Only tools reach the state directory.
            effect_context = replace(effect_context, permits=replace(effect_context.permits, state_directory=""))
        context = self._create_tool_context(effect_context)
        if not (effect_context.permits.write and _can_write(request.effect)):
            return await self._execute_effect(request.effect, context, on_progress, suspend_timeout)
        from nika.executors.recording import execute_recorded

        execute = partial(self._execute_effect, request.effect, context, on_progress, suspend_timeout)
        return await execute_recorded(request.effect, context, suspend_timeout, execute)

    async def _execute_effect(
        self,
        effect: Effect,
        context: ToolContext,
        on_progress: ProgressCallback | None,
        suspend_timeout: TimeoutSuspender | None,
    ) -> EffectResult:
        egress: list[dict[str, Any]] = []
        value = error = None
        try:
            value = await self._dispatch(effect, context, on_progress, suspend_timeout, egress)
        except NikaError as failure:
            message = self._secrets.mask_truncated_secrets(failure.message)
            error = self._server_credentials.mask_secrets(failure.to_record() | {"message": message})
        except Exception as unexpected_error:
            error = build_internal_error(unexpected_error).to_record()
        read_fingerprints = await self._compute_read_fingerprints(context.read_paths) if context.read_paths else None
        return EffectResult(value, error, read_fingerprints, egress or None)

    async def _dispatch(
        self,
        effect: Effect,
        context: ToolContext,
        on_progress: ProgressCallback | None,
        suspend_timeout: TimeoutSuspender | None,
        egress: list[dict[str, Any]],
    ) -> Any:
        """Return the value of `effect`. A process adds its connections to `egress`, even if it then fails."""
        match effect:
            case ToolEffect() if effect.tool in TOOLS:
                return await load_implementation(TOOLS[effect.tool])(effect.args, context)
            case ToolEffect():
                return await self._call_external_tool(effect, context)
            case ChatEffect() | ScoreEffect() if self.project.daily_cost_usd is not None:
                from nika.executors.daily_budget import DailyBudget

                budget = self._resources.get_or_create(DailyBudget, partial(DailyBudget, self.project))
                send = partial(
                    self._call_model, context=context, on_progress=on_progress, suspend_timeout=suspend_timeout
                )
                return await budget.send_within_budget(effect, send, suspend_timeout)
            case ChatEffect() | ScoreEffect():
                return await self._call_model(effect, context, on_progress, suspend_timeout)
            case ComputeEffect(computation, args):
                return await run_computation(computation, args, context)
            case ProcessEffect():
                from nika.executors.process_output import decode_process_output
                from nika.tools.process import Process, run_process

                merge = effect.capture == "combined"
                process = Process(argv=effect.argv, cwd=effect.cwd, env=effect.env, stdin=effect.stdin, merge=merge)
                on_output = (lambda _: on_progress("")) if on_progress else None
                process_result = await run_process(process, context, on_output)
                egress += process_result.egress
                return decode_process_output(process_result, effect, self._secrets.mask_secrets)
            case ListToolsEffect():
                return self._server_credentials.mask_secrets(await self._list_tools(effect, context))
            case ScanEffect():
                from nika.executors.file_scan import scan_files

                return await asyncio.to_thread(scan_files, effect, self.project)
            case ClaimItemsEffect():
                return await self._get_item_claims().claim_items(effect)
            case ReleaseItemsEffect():
                return await self._get_item_claims().release_items(effect)
            case _:
                assert_never(effect)

    def _get_item_claims(self) -> StoredItemClaims | TransientItemClaims:
        from nika.executors.item_claims import StoredItemClaims, TransientItemClaims

        if self.keeps_items:
            return self._resources.get_or_create(StoredItemClaims, partial(StoredItemClaims, self.project.root))
        return self._resources.get_or_create(TransientItemClaims, TransientItemClaims)

    def _call_model(
        self,
        effect: ChatEffect | ScoreEffect,
        context: ToolContext,
        on_progress: ProgressCallback | None,
        suspend_timeout: TimeoutSuspender | None,
    ) -> Awaitable[Reply]:
        from nika.models.dispatcher import CallDispatcher

        if isinstance(effect, ChatEffect):
            from nika.http.client import HttpClient
            from nika.models.client import complete_chat

            http = self._resources.get_or_create(HttpClient, HttpClient)
            send = partial(complete_chat, effect.request, http, on_progress)
        else:
            from nika.tools.decisions.backends import request_scores

            send = partial(request_scores, effect.request, context)
        dispatcher = self._resources.get_or_create(CallDispatcher, partial(CallDispatcher, self.project))
        return dispatcher.dispatch(effect.request, send, suspend_timeout)

    def _create_tool_context(self, effect_context: EffectContext) -> ToolContext:
        permits = effect_context.permits
        file_guard = self._file_guards.get(permits)
        if file_guard is None:
            file_guard = self._file_guards[permits] = self._create_file_guard(permits)
        return ToolContext(
            effect=effect_context,
            file_guard=file_guard,
            project=self.project,
            resources=self._resources,
            read_paths=set(),
            register_secret=self._server_credentials.add_credential,
            get_change_recorder=self._get_change_recorder,
        )

    def _get_change_recorder(self) -> ChangeRecorder | None:
        if (spec := self._spec) is None:
            return None
        from nika.changes.log import ChangeLog
        from nika.changes.store import ChangeStore
        from nika.tools.change_recorder import ChangeRecorder

        def create_recorder() -> ChangeRecorder:
            store, manifest = ChangeStore(self._get_writable_root()), spec.manifest
            run_id, output_files = manifest.first_run_id or spec.id, manifest.output_files or ()
            return ChangeRecorder(ChangeLog(store, run_id, self.project.config, lambda: self._secrets, output_files))

        return self._resources.get_or_create(ChangeRecorder, create_recorder)

    def _get_writable_root(self) -> str:
        return self.project.root

    def _create_file_guard(self, permits: Permits) -> FileAccessGuard:
        return FileAccessGuard(permits, self.project.root, self.project.config)

    async def _compute_read_fingerprints(self, paths: set[str]) -> dict[str, str]:
        from nika.tools.files.fingerprints import refresh_fingerprints

        root = self.project.root
        names = ["." if path == root else path.removeprefix(root + "/") for path in sorted(paths)]
        fingerprints = await refresh_fingerprints(root, {name: self.fingerprints.get(name, "") for name in names})
        self.fingerprints |= fingerprints
        return fingerprints

    # MCP tools and Python functions

    def _find_registry(self, tool: str) -> FunctionRegistry | None:
        """Return the registry if `tool` names one of the caller's Python functions."""
        server = tool.removeprefix("mcp:").partition("/")[0]
        return self._functions if self._functions and server in self._functions.servers else None

    async def _call_external_tool(self, effect: ToolEffect, context: ToolContext) -> Any:
        if functions := self._find_registry(effect.tool):
            return await functions.call_tool(effect.tool, effect.args)
        from nika.tools.mcp.client import call_tool

        return self._server_credentials.mask_secrets(await call_tool(effect.tool, effect.args, context))

    async def _list_tools(self, effect: ListToolsEffect, context: ToolContext) -> Any:
        definitions = []
        for server in self._find_servers(effect):
            if self._functions and server in self._functions.servers:
                definitions += self._functions.list_tools(server)
            else:
                from nika.tools.mcp.client import list_tools

                definitions += await list_tools(server, context)
        return to_plain([definition for definition in definitions if matches_tool(effect.patterns, definition.name)])

    def _find_servers(self, effect: ListToolsEffect) -> list[str]:
        """Return the servers that `effect.patterns` name, and that every list of permitted tools admits."""
        import fnmatch

        from nika.tools.mcp.config import list_server_names

        function_groups = sorted(self._functions.servers) if self._functions else []
        servers: list[str] = []
        for pattern in effect.patterns:
            if not pattern.startswith(("nika:", "!")):
                name = pattern.rpartition(":")[2].partition("/")[0]
                is_glob = "*" in name
                servers += (
                    fnmatch.filter(function_groups + list_server_names(self.project), name) if is_glob else [name]
                )
        filters = (effect.patterns, *effect.server_filter)
        return [name for name in dict.fromkeys(servers) if all(can_match_server(globs, name) for globs in filters)]


def _can_write(effect: Effect) -> bool:
    if isinstance(effect, ToolEffect) and (tool := TOOLS.get(effect.tool)):
        return tool.needs_permit and not tool.read_only
    return isinstance(effect, ToolEffect | ProcessEffect)
