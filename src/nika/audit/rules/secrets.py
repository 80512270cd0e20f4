"""A secret flows only to the sinks that its `egress:` names."""

from collections.abc import Iterator
from itertools import islice

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.data_flow import Source
from nika.audit.dependency_path import MAX_PATH_STEPS
from nika.audit.derived_permits import get_known_host
from nika.audit.effects import ResourceAccess, get_effects, match_builtin_tools, select_mcp_patterns
from nika.audit.inline_scopes import get_inline_child, resolve_reference
from nika.audit.model_uses import DECISION_TOOL_NAMES
from nika.audit.route_fields import iter_route_fields
from nika.audit.taint import Flow, Taint, list_flows
from nika.audit.template_fields import get_bare_reference
from nika.language.expressions.syntax_tree import CAPTURED_PREFIX
from nika.language.findings import Finding, Hint, Span, downgrade_unless_portable
from nika.language.hosts import canonicalize_host
from nika.language.model import Agent, Exec, Infer, InvokeRequest, InvokeTool, InvokeWorkflow, Task
from nika.language.templates import TemplatedValue

_MAX_SECRETS_PER_SINK = 3  # that are reported for one task or output
_ANY_HOST = None
_OWN_HOST = ""  # `host_from_self`: the secret is itself the URL


def check_secrets(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report each flow of a secret to a task, an output or a setting that its `egress:` does not allow."""
    if context.workflow.secrets:
        yield from _SinkChecker(context).iter_findings()


class _SecretTaint(Taint):
    """Labels data with the secrets of one file that it may contain."""

    def __init__(self, file_context: AnalysisContext) -> None:
        super().__init__()
        secrets = file_context.workflow.secrets
        self.names = list(secrets)
        self.bits = {name: 1 << index for index, name in enumerate(secrets)}
        self._allowed_masks: dict[tuple[str, str | None], int] = {}  # by sink and host
        for name, secret in secrets.items():
            for rule in secret.egress:
                key = (rule.to, _OWN_HOST if rule.host_from_self else rule.host and canonicalize_host(rule.host))
                self._allowed_masks[key] = self._allowed_masks.get(key, 0) | self.bits[name]

    def get_own_mask(self, flow: Flow) -> int:
        return self.bits[flow.source.name] if flow.source.root == "secrets" else 0

    def find_result_flows(self, context: AnalysisContext, task: Task, source: Source) -> list[Flow]:
        if get_inline_child(context, task):
            return super().find_result_flows(context, task, source)
        return [] if _is_model_call(task) else _find_sent_flows(context, task)

    def get_allowed_mask(self, sink: str, host: str | None = _ANY_HOST) -> int:
        """Return the secrets whose `egress:` names `sink` and `host`."""
        return self._allowed_masks.get((sink, host), 0)


@cached_analysis
def _get_taint(file_context: AnalysisContext) -> _SecretTaint:
    return _SecretTaint(file_context)


def _find_sent_flows(context: AnalysisContext, task: Task) -> list[Flow]:
    verb = task.verb
    if isinstance(verb, InvokeTool) and verb.tool == "nika:hash" and isinstance(verb.args, dict):
        revealed = [value for name, value in verb.args.items() if name != "key"]  # a signature does not reveal its key
        return list_flows(context, context.data_flow.find_sources(task, revealed))
    return list_flows(context, context.data_flow.find_verb_sources(task))


class _SinkChecker:
    """Checks the sinks of one workflow. Neither the call nor the outputs of an inline workflow are a sink."""

    def __init__(self, context: AnalysisContext) -> None:
        self._context = context
        self._taint = _get_taint(context.file_context)

    def iter_findings(self) -> Iterator[Finding | Hint]:
        context = self._context
        for task in context.sorted_tasks:
            flows = [] if get_inline_child(context, task) else _find_sent_flows(context, task)
            if sent_mask := self._taint.get_mask(flows):
                yield from list(self._check_sinks(task, flows, sent_mask)) or self._check_route_fields(task)
        if not context.caller:
            yield from self._check_workflow_settings()
            yield from self._check_outputs()

    def _find_flows(self, task: Task | None, value: TemplatedValue) -> list[Flow]:
        return list_flows(self._context, self._context.data_flow.find_sources(task, value))

    def _check_outputs(self) -> Iterator[Finding | Hint]:
        allowed_mask = self._taint.get_allowed_mask("outputs")
        for name, output in self._context.workflow.outputs.items():
            flows = self._find_flows(None, output.value)
            for secret, span, path in self._iter_leaks(self._taint.get_mask(flows) & ~allowed_mask, flows):
                detail = f"Secret `{secret}` would leave the run: {path} → outputs.{name}"
                yield Finding("NIKA-SEC-007", detail, span, None, _suggest_egress(secret, "outputs"))
            own_values = [flow for flow in flows if flow.source.root == "secrets"]
            for secret, span, _ in self._iter_leaks(self._taint.get_mask(own_values) & allowed_mask, own_values):
                detail = f"`outputs.{name}` reads the secret `{secret}` itself, which is always masked."
                finding = Finding("NIKA-SEC-007", detail, span, None, "Return a value that is derived from it.")
                yield downgrade_unless_portable(finding, portable=self._context.portable)

    def _check_workflow_settings(self) -> Iterator[Finding]:
        """No `egress:` can name these settings, and the analysis cannot follow a flow out of them."""
        workflow = self._context.workflow
        answers = [rule.value for supervisor in workflow.fence.supervisors for rule in supervisor.rules]
        for setting, value in (("the workflow's `model`", workflow.model), ("a supervisor's answer", answers)):
            for source in self._context.data_flow.find_sources(None, value):
                if source.root == "secrets":
                    detail = f"Secret `{source.name}` cannot be part of {setting}."
                    yield Finding("NIKA-SEC-006", detail, source.span, None, "Read it in the task that needs it.")

    def _check_route_fields(self, task: Task) -> Iterator[Finding | Hint]:
        for field, value in iter_route_fields(task.verb):
            flows = self._find_flows(task, value)
            for secret, span, path in self._iter_leaks(self._taint.get_mask(flows), flows):
                detail = f"Secret `{secret}` reaches `{field}`, which names a file or a model: {path} → {field}."
                fix = "Write the value itself, or take it from `inputs` or `const`."
                finding = Finding("NIKA-SEC-006", detail, span, task.name, fix)
                yield downgrade_unless_portable(finding, portable=self._context.portable)

    def _check_sinks(self, task: Task, flows: list[Flow], sent_mask: int) -> Iterator[Finding]:
        host, is_own_url = "", False
        request = next(
            (access for access in get_effects(self._context)[task.name].accesses if access.mode == "net"), None
        )
        if request and isinstance(task.verb, InvokeTool):
            host = self._get_constant_host(task, task.verb, request)
            is_own_url = self._get_url_secret_bit(task, task.verb, request) == sent_mask
        host_clause = f', host: "{host}"' if host else ", host_from_self: true" if is_own_url else ""
        for sink in _list_sinks(task):
            egress_sink = "infer" if sink in DECISION_TOOL_NAMES else sink
            allowed_mask = self._taint.get_allowed_mask(sink) | self._taint.get_allowed_mask(egress_sink)
            if host:
                allowed_mask |= self._taint.get_allowed_mask(sink, host)
            if is_own_url:
                allowed_mask |= self._taint.get_allowed_mask(sink, _OWN_HOST)
            for secret, span, path in self._iter_leaks(sent_mask & ~allowed_mask, flows):
                detail = f"Secret `{secret}` reaches `{sink}`: {path} → {sink}"
                fix = _suggest_egress(secret, egress_sink, host_clause)
                if isinstance(task.verb, InvokeWorkflow):
                    fix = "Declare the secret in the child workflow, with its own `egress:`."
                yield Finding("NIKA-SEC-006", detail, span, task.name, fix)

    def _get_constant_host(self, task: Task, verb: InvokeTool, request: ResourceAccess) -> str:
        """Return the host of `request` if no input or item can change it, or else ""."""
        if request.is_deferred:
            return ""
        if request.inputs:
            url = self._context.constant_evaluator.evaluate_value(task, verb.args[request.key_path[-1]])
            if not (isinstance(url, str) and get_known_host(url)):
                return ""
        return get_known_host(request.target)

    def _get_url_secret_bit(self, task: Task, verb: InvokeTool, request: ResourceAccess) -> int:
        """Return the bit of the secret that is the entire URL, directly or through a binding; 0 if there is none."""
        reference = resolve_reference(self._context, task, get_bare_reference(verb.args.get(request.key_path[-1])))
        if reference and reference.root == "secrets" and len(reference.path) == 1:
            return self._taint.bits.get(str(reference.path[0]), 0)
        return 0

    def _iter_leaks(self, mask: int, flows: list[Flow]) -> Iterator[tuple[str, Span, str]]:
        """Yield the first few secrets in `mask`, each with the span and the path of the first flow that carries it."""
        for bit in islice(_iter_bits(mask), _MAX_SECRETS_PER_SINK):
            if carrier := self._taint.find_carrier(flows, bit):
                secret = self._taint.names[bit.bit_length() - 1]
                yield secret, carrier.source.span, self._format_path(secret, carrier, bit)

    def _format_path(self, secret: str, carrier: Flow, bit: int) -> str:
        sources = [source for _, source in islice(self._taint.iter_path(carrier, bit), MAX_PATH_STEPS + 1)]
        steps = [
            step
            for source in reversed(sources)
            for step in (source.via if source.name.startswith(CAPTURED_PREFIX) else source.steps)
        ]
        return " → ".join(steps if sources[-1].root == "secrets" else [f"secrets.{secret}", "…", *steps])


def _iter_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit
        mask ^= lowest_bit


def _is_model_call(task: Task) -> bool:
    """A model's answer is not a copy of its prompt, so the specification does not propagate taint through it."""
    return isinstance(task.verb, Infer | Agent) or (
        isinstance(task.verb, InvokeTool) and task.verb.tool in DECISION_TOOL_NAMES
    )


def _list_sinks(task: Task) -> list[str]:
    match task.verb:
        case InvokeTool(tool=tool):
            return [tool]
        case InvokeRequest(allow=patterns):
            return [*(tool.name for tool in match_builtin_tools(patterns)), *select_mcp_patterns(patterns)]
        case InvokeWorkflow(target=target):
            return [f"workflow {target}"]
        case Infer() | Agent() | Exec():
            return [task.verb.keyword]


def _suggest_egress(secret: str, sink: str, host_clause: str = "") -> str:
    return f'If that is intended, add `{{to: "{sink}"{host_clause}}}` to `secrets.{secret}.egress`.'
