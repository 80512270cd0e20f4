"""The executor of `nika test`: it logs each effect, and answers it from a stub instead of executing it.

A built-in tool really runs only if its declaration shows that it computes, reads files or writes files, and file access
then goes through an overlay. Every other tool is stubbed.
"""

from typing import Any, assert_never

from msgspec import UNSET, Struct
from msgspec.structs import replace

from nika.catalog.tools import TOOLS
from nika.engine.effects import (
    ChatEffect,
    ClaimItemsEffect,
    ComputeEffect,
    EffectRequest,
    EffectResult,
    FileScan,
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
from nika.errors import NikaError
from nika.executors import mock_decisions
from nika.executors.local import LocalExecutor
from nika.executors.overlay import Overlay, OverlayFileGuard
from nika.executors.process_output import decode_process_output
from nika.executors.stubs import ModelStub, ProcessStub, StubQueue, ToolStub
from nika.language.hosts import get_url_host
from nika.language.permits import Permits, matches_tool
from nika.language.templates import format_as_text
from nika.language.values import from_stored_json, to_json, to_plain
from nika.models import mock
from nika.models.messages import Reply, Request, ScoringRequest, ToolCall, ToolDefinition, Usage
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard
from nika.security.network_guard import require_permitted_host
from nika.security.secrets import Secrets
from nika.tools.context import EffectContext
from nika.tools.decisions.cascade.messages import CASCADE_COMPUTATIONS, simulate_cascade_computation
from nika.tools.process import ProcessResult
from nika.trace.unit_key import Unit

_CHARACTERS_PER_TOKEN = 4
_TOOL_ERROR_CODES = {"nika:fetch": "NIKA-BUILTIN-FETCH-001", "nika:notify": "NIKA-BUILTIN-NOTIFY-002"}
_EMPTY_PAGES_BY_MODE: dict[str, Any] = {
    "links": [],
    "sitemap": [],
    "metadata": {"og": {}, "twitter": {}},
    "feed": {"items": []},
    "jq": None,
    "json": None,
}


class Stubs(Struct, frozen=True):
    models: StubQueue[ModelStub]
    processes: StubQueue[ProcessStub]
    tools: StubQueue[ToolStub]


class MockExecutor(LocalExecutor):
    """Implements `EffectExecutor` without a model, a process, a request or a write to the project.

    Attributes:
        effects: The logged effects, in order.
        case_errors: The errors in the stubs that showed only when they were used.
    """

    keeps_items = False

    def __init__(self, project: Project, secrets: Secrets, stubs: Stubs, overlay: Overlay, spec: RunSpec) -> None:
        super().__init__(replace(project, limits={}), secrets, spec=spec)
        self.effects: list[dict[str, Any]] = []
        self.case_errors: list[str] = []
        self._stubs = stubs
        self._overlay = overlay

    async def execute(
        self,
        request: EffectRequest,
        on_progress: ProgressCallback | None = None,
        suspend_timeout: TimeoutSuspender | None = None,
    ) -> EffectResult:
        effect, unit = request.effect, request.unit
        if isinstance(effect, ScanEffect):  # no file changes during a test
            return EffectResult(FileScan({}, [], []))
        assert unit is not None
        try:
            match effect:
                case ComputeEffect(computation, args) if computation in CASCADE_COMPUTATIONS:
                    return EffectResult(simulate_cascade_computation(computation, args))
                case ComputeEffect() | ClaimItemsEffect() | ReleaseItemsEffect():
                    return await super().execute(request)
                case ToolEffect(tool) if (stub := self._stubs.tools.peek_next_stub(unit)) and stub.tool == tool:
                    return EffectResult(self._simulate_tool(effect, unit, request.context))
                case ToolEffect(tool) if tool in TOOLS and (TOOLS[tool].read_only or not TOOLS[tool].needs_permit):
                    return await super().execute(request)
                case ToolEffect(tool, args) if _is_file_write(effect):
                    result = await super().execute(request)
                    if not result.error:
                        self._log_effect(unit, call=tool, args=args)
                    return result
                case ToolEffect():
                    return EffectResult(self._simulate_tool(effect, unit, request.context))
                case ChatEffect() | ScoreEffect():
                    return EffectResult(self._simulate_model(effect.request, unit, request.context))
                case ProcessEffect():
                    return EffectResult(self._simulate_process(effect, unit))
                case ListToolsEffect(patterns):
                    return EffectResult(self._list_named_tools(patterns))
                case _:
                    assert_never(effect)
        except NikaError as error:
            return EffectResult(error=error.to_record())

    def _create_file_guard(self, permits: Permits) -> FileAccessGuard:
        return OverlayFileGuard(permits, self.project, self._overlay)

    def _get_writable_root(self) -> str:
        return self._overlay.get_override_path(self.project.root)

    def _log_effect(self, unit: Unit, **fields: Any) -> None:
        self.effects.append({"task": str(unit), **{name: value for name, value in fields.items() if value}})

    def _simulate_model(self, request: Request | ScoringRequest, unit: Unit, context: EffectContext) -> Reply:
        if isinstance(request, ScoringRequest):
            self._log_effect(unit, model=request.model, prompt=request.text)
        elif any(message.role == "assistant" for message in request.messages):  # only the first turn's prompt is logged
            self._log_effect(unit, model=request.model)
        else:
            texts = {message.role: message.text for message in request.messages}
            self._log_effect(unit, model=request.model, system=texts.get("system"), prompt=texts.get("user"))
        stub = self._stubs.models.get_next_stub(unit)
        if stub:
            stub.raise_error("NIKA-INFER-001", unbilled=True)
        if stub and stub.reply:
            chat_usage = isinstance(request, Request) and _build_reply(request, stub.reply.text, stub.reply.calls).usage
            return replace(stub.reply, usage=stub.reply.usage or chat_usage or Usage(0, 0))
        if isinstance(request, ScoringRequest) or request.top_logprobs:
            answer = None if stub is None or stub.say is UNSET else stub.say
            return self._simulate_decision(request, answer, unit, context)
        if stub is None:
            return mock.build_reply(request)
        calls = (ToolCall(f"call_{len(request.messages)}_0", stub.call, stub.args),) if stub.call else ()
        text = "" if stub.say is UNSET else format_as_text(stub.say)
        if text and not calls and any(tool.name == "nika:done" for tool in request.tools):  # `say` is the final answer
            calls = (ToolCall(f"call_{len(request.messages)}_0", "nika:done", {"result": text}),)
        return _build_reply(request, text, calls)

    def _simulate_decision(
        self, request: Request | ScoringRequest, answer: Any, unit: Unit, context: EffectContext
    ) -> Reply:
        try:
            if isinstance(request, Request):
                return _build_reply(request, format_as_text(mock_decisions.build_chat_answer(request, answer)))
            scores = mock_decisions.build_scores(request, answer, self._create_tool_context(context))
        except mock_decisions.InvalidAnswerError as error:
            self.case_errors.append(f"in `models.{unit}`, {error}.")
            raise NikaError("NIKA-REHEARSAL-001", str(error)) from None
        return Reply(scores=scores, usage=Usage(_estimate_tokens(len(request.text)), 0))

    def _simulate_process(self, effect: ProcessEffect, unit: Unit) -> Any:
        self._log_effect(unit, run=list(effect.argv), cwd=effect.cwd, env=effect.env, stdin=effect.stdin)
        stub = self._stubs.processes.get_next_stub(unit) or ProcessStub()
        stub.raise_error("NIKA-EXEC-002")
        default_stdout = "null" if effect.decode == "json" else ""
        stdout = format_as_text(default_stdout if stub.stdout is UNSET else stub.stdout).encode()
        stderr = format_as_text(stub.stderr).encode()
        if effect.capture == "combined":
            stdout, stderr = stdout + stderr, b""
        result = ProcessResult(exit_code=stub.exit_code, stdout=stdout, stderr=stderr)
        return decode_process_output(result, effect, self._secrets.mask_secrets)

    def _simulate_tool(self, effect: ToolEffect, unit: Unit, context: EffectContext) -> Any:
        stub = self._stubs.tools.peek_next_stub(unit)
        if stub and stub.tool:  # it stands for this call, even if the permits deny that
            self._stubs.tools.get_next_stub(unit)
        if effect.tool in TOOLS:
            self._require_permitted_access(effect, context)
        self._log_effect(unit, call=effect.tool, args=effect.args)
        if not (stub and stub.tool):
            self._stubs.tools.get_next_stub(unit)
        if stub is None:
            return _build_empty_page(effect.args) if effect.tool == "nika:fetch" else None
        stub.raise_error(_TOOL_ERROR_CODES.get(effect.tool, "NIKA-MCP-002"))
        return from_stored_json(to_json(stub.result)) if stub.tool else stub.result  # a file may be binary

    def _require_permitted_access(self, effect: ToolEffect, context: EffectContext) -> None:
        for required in TOOLS[effect.tool].get_required_access(effect.args):
            if required.target and required.access == "write":
                self._create_tool_context(context).file_guard.require_writable(required.target)
            elif required.target and required.access != "net":
                self._create_tool_context(context).file_guard.require_readable(required.target)
            elif required.target and "://" in required.target:  # a secret's placeholder is not a URL
                require_permitted_host(get_url_host(required.target), context.permits)

    def _list_named_tools(self, patterns: tuple[str, ...]) -> Any:
        """Return the MCP tools that `patterns` or a stub's `call` name in full, because no server is asked."""
        names = dict.fromkeys([*patterns, *(name for stub in self._stubs.models for name in stub.list_tool_names())])
        mcp_names = [name for name in names if name.startswith("mcp:") and "*" not in name]
        return to_plain(
            [ToolDefinition(name, "", {"type": "object"}) for name in mcp_names if matches_tool(patterns, name)]
        )


def _is_file_write(effect: ToolEffect) -> bool:
    """Return whether `effect` is a built-in tool that writes files, and accesses nothing but files."""
    if effect.tool not in TOOLS:
        return False
    accesses = {required.access for required in TOOLS[effect.tool].get_required_access(effect.args)}
    return accesses - {"read"} == {"write"}


def _estimate_tokens(character_count: int) -> int:
    return character_count // _CHARACTERS_PER_TOKEN + 1


def _build_reply(request: Request, text: str, calls: tuple[ToolCall, ...] = ()) -> Reply:
    input_length = sum(len(message.text) for message in request.messages)
    output_length = len(text) + len(to_json(calls))
    output_tokens = min(_estimate_tokens(output_length), request.max_tokens or output_length)
    return Reply(text=text, calls=calls, usage=Usage(_estimate_tokens(input_length), output_tokens))


def _build_empty_page(args: dict[str, Any]) -> Any:
    if "traverse" in args:
        return {"url": args["url"], "page_count": 0, "pages": [], "assets": {"images": [], "colors": []}}
    body = _EMPTY_PAGES_BY_MODE.get(args.get("mode", ""), "")
    if "response" not in args and "redirects" not in args:
        return body
    options = args.get("response", {})
    status = int(str(options.get("accept", [200])[0]).replace("x", "0"))
    return (
        {"status_code": status, "url": None, "body": body}
        | ({"hops": []} if "redirects" in args else {})
        | ({"headers": None, "links": None} if options.get("headers") else {})
        | ({"tls": None} if options.get("tls") else {})
    )
