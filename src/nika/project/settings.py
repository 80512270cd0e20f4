"""The working directory, the settings in its `nika.yaml`, and its MCP servers."""

import os
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.formatting import format_names, format_suggestion
from nika.errors import UsageError
from nika.project.mcp_servers import ServerDeclaration, can_match_server, read_server_declarations

if TYPE_CHECKING:
    from nika.catalog.prices import Price
    from nika.language.findings import Finding
    from nika.language.parser.blocks import Block
    from nika.language.parser.diagnostics import DiagnosticCollector
    from nika.language.yaml_tree import Node
    from nika.project.connections import Connection
    from nika.project.triggers import Trigger
    from nika.project.trust import PrivilegedSettings
    from nika.project.unattended_settings import AlertSettings, TraceSettings

SETTINGS_FILE = "nika.yaml"

type BackendName = Literal["landlock", "srt"]
_BACKEND_NAMES = get_args(BackendName.__value__)


class ProviderLimits(Struct, frozen=True, kw_only=True):
    """One entry of `limits`."""

    concurrency: int | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None


class Project(Struct, frozen=True, kw_only=True):
    """A project's settings as they were when it was loaded, so a run uses exactly what was checked for trust."""

    root: str  # the real, absolute working directory
    config: str  # the directory that settings and MCP servers come from
    prices: dict[str, Price] = {}  # by `provider/model`
    limits: dict[str, ProviderLimits] = {}  # by provider
    decision_model: str | None = None
    ceiling: float | None = None  # the cost budget, in US dollars, of a run that has no `--max-cost-usd`
    daily_cost_usd: float | None = None  # the cost budget of all runs together, for each UTC day
    alerts: AlertSettings | None = None
    traces: TraceSettings | None = None
    connections: dict[str, Connection] = {}  # by name
    triggers: dict[str, Trigger] = {}  # by name
    sandbox: bool = True
    sandbox_backend: BackendName | None = None  # None selects the first that works
    mcp_servers: dict[str, ServerDeclaration] = {}  # by name
    mcp_error: str | None = None  # why the declarations are unreadable; raised only when a server is needed
    trusted: bool = True  # False if there are privileged settings that the user has not accepted

    def get_privileged_settings(self) -> PrivilegedSettings:
        """Return the settings that need the user's trust."""
        from nika.project.trust import PrivilegedSettings

        return PrivilegedSettings(
            root=self.root,
            config=self.config,
            sandbox_off=not self.sandbox,
            mcp_servers=self.mcp_servers,
            triggers={name: trigger.node.to_data() for name, trigger in self.triggers.items()},
            alert_variable=self.privileged_alert_variable,
        )

    @property
    def privileged_alert_variable(self) -> str | None:
        """`alerts.url_env`, if it needs the user's trust."""
        return self.alerts.url_env if self.alerts and self.alerts.needs_trust else None

    def get_trigger(self, name: str) -> Trigger:
        """Return the trigger `name`, or raise UsageError if there is none."""
        if name not in self.triggers:
            advice = format_suggestion(name, self.triggers) or " `nika triggers` lists them."
            raise UsageError("NIKA-TRIGGER-001", f"there is no trigger `{name}`.{advice}")
        return self.triggers[name]

    def find_permitted_servers(self, tool_patterns: Collection[str]) -> dict[str, ServerDeclaration]:
        """Return the declared MCP servers that a workflow can start, given its `permits.tools`."""
        return {name: server for name, server in self.mcp_servers.items() if can_match_server(tool_patterns, name)}

    def require_trust(
        self,
        *,
        spawns_processes: bool = False,
        servers: Iterable[str] = (),
        triggers: Collection[str] = (),
        sends_alerts: bool = False,
    ) -> None:
        """Reject a run that needs a setting that the user has not trusted.

        Args:
            spawns_processes: Whether the run can start a process.
            servers: The names of the project's MCP servers that the run can start.
            triggers: The names of the triggers that are to start runs.
            sends_alerts: Whether alerts can be sent.

        Raises:
            UntrustedProjectError: The run needs a privileged setting, and the project is not trusted.
        """
        if self.trusted:
            return
        settings = ["`sandbox: off`"] if spawns_processes and not self.sandbox else []
        settings += (f"the MCP server `{name}`" for name in servers)
        if triggers:
            settings.append(f"the trigger{'s' * (len(triggers) > 1)} {format_names(f'`{name}`' for name in triggers)}")
        if sends_alerts and (variable := self.privileged_alert_variable):
            settings.append(f"`alerts` to the URL in {variable}")
        if settings:
            raise UntrustedProjectError(self, settings)


class UntrustedProjectError(UsageError):
    """A run needs `settings` of `project` that the user has not trusted."""

    def __init__(self, project: Project, settings: list[str]) -> None:
        import shlex

        flags = [] if project.config == project.root else ["--config", project.config]
        super().__init__(
            "NIKA-USAGE-009",
            f"this run needs {' and '.join(settings)}, and you have not trusted the project's current settings. "
            f"Review and accept them with `{shlex.join(['nika', 'trust', *flags])}` in {project.root}.",
        )
        self.project = project
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.project, self.settings)


def load_project(cwd: str | None = None, config: str | None = None, *, config_is_trusted: bool = True) -> Project:
    """Read a project's settings and MCP servers.

    Args:
        cwd: The project's root. Defaults to the working directory.
        config: The directory to read them from instead, absolute or relative to `cwd`.
        config_is_trusted: Whether the user named `config`, which counts as trust. Pass False for one that a trace
            names, because a checkout can bring its own traces.

    Raises:
        UsageError: A directory is missing, or `nika.yaml` is invalid.
    """
    root = os.path.realpath(cwd or os.getcwd())
    config_directory = root if config is None else os.path.realpath(os.path.join(root, config))
    for directory in (root, config_directory):
        if not os.path.isdir(directory):
            raise UsageError("NIKA-USAGE-002", f"there is no directory `{directory}`. Name one that exists.")
    settings_path = os.path.join(config_directory, SETTINGS_FILE)
    settings = _read_settings(settings_path) if os.path.lexists(settings_path) else {}
    try:
        settings["mcp_servers"] = read_server_declarations(config_directory)
    except UsageError as error:
        settings["mcp_error"] = error.message
    project = Project(root=root, config=config_directory, **settings)
    if project.sandbox and not (project.mcp_servers or project.triggers or project.privileged_alert_variable):
        return project
    if (config is not None and config_is_trusted) or os.environ.get("NIKA_TRUST") == "1":
        return project
    return replace(project, trusted=project.get_privileged_settings().is_trusted())


def build_settings_parser() -> Block:
    """Return the parser of `nika.yaml`, which also provides its editor schema."""
    from nika.project.trigger_keys import TRIGGER_KEYS

    return _build_basic_parser().with_keys(TRIGGER_KEYS)


def _build_basic_parser() -> Block:
    """Return the parser of every key but the triggers, whose import would slow each command of other projects."""
    from nika.catalog.prices import Price
    from nika.language.parser.blocks import Block, Key
    from nika.language.parser.node_parsers import Boolean, ByType, MapOf, Number, OneOf, String
    from nika.project.connections import build_connections_parser
    from nika.project.unattended_settings import build_alerts_parser, build_traces_parser

    dollar_amount, positive_integer = Number(0, is_integer_only=False), Number(1)
    price_keys = {
        "input": Key(dollar_amount, "US dollars for a million input tokens.", required=True),
        "output": Key(dollar_amount, "US dollars for a million output tokens.", required=True),
    }
    limit_keys = {
        "concurrency": Key(positive_integer, "The maximum number of concurrent calls."),
        "requests_per_minute": Key(positive_integer, "The maximum number of calls started per minute."),
        "tokens_per_minute": Key(positive_integer, "The maximum number of tokens per minute."),
    }
    sandbox_mode = ByType(
        "`on`, `off`, `landlock` or `srt`", {str: OneOf("on", "off", *_BACKEND_NAMES), bool: Boolean()}
    )
    return Block(
        {
            "nika": Key(String(), "The project's name."),
            "prices": Key(MapOf(Block(price_keys, build=Price)), "Overrides of the catalog, by `provider/model`."),
            "limits": Key(MapOf(Block(limit_keys, build=ProviderLimits)), "Rate limits, by provider."),
            "decision_model": Key(String("`provider/model`", r"[^/\s]+/\S+"), "For decision steps with no examples."),
            "ceiling": Key(dollar_amount, "The cost budget of a run that has no `--max-cost-usd`, in US dollars."),
            "daily_cost_usd": Key(dollar_amount, "The cost budget of all runs together for a UTC day, in US dollars."),
            "alerts": Key(build_alerts_parser(), "Where to report that a run has failed or waits for a person."),
            "traces": Key(build_traces_parser(), "When traces are removed. By default, never."),
            "connections": Key(build_connections_parser(), "APIs that workflows call with a credential, by name."),
            "sandbox": Key(sandbox_mode, "`on` selects the first sandbox that works. `off` runs programs unconfined."),
        }
    )


def build_settings_error(config_directory: str, findings: Iterable[Finding]) -> UsageError:
    """Return the error that lists `findings`, which are in the `nika.yaml` of `config_directory`."""
    path = os.path.join(config_directory, SETTINGS_FILE)
    lines = (f"{path}, line {finding.span.line}: {finding.detail} {finding.fix}".rstrip() for finding in findings)
    return UsageError("NIKA-USAGE-006", "\n".join(dict.fromkeys(lines)))


def _read_settings(path: str) -> dict[str, Any]:
    """Return the fields of `Project` that the file `path` sets, or raise UsageError with every error in it."""
    from nika.language.parser.diagnostics import DiagnosticCollector
    from nika.language.parser.source_file import parse_source, read_source

    try:
        _, root, yaml_findings = parse_source(read_source(path))
    except OSError as error:
        raise UsageError("NIKA-USAGE-002", f"cannot read `{path}`: {error.strerror}.") from None
    diagnostics = DiagnosticCollector()
    settings: dict[str, Any] = {}
    if root is not None and root.value is not None:
        if tasks := root.get("tasks"):
            detail, fix = "This file name is reserved for settings.", "Rename the workflow `NAME.nika`."
            diagnostics.add("", tasks.key_span, detail, fix)
        else:
            settings = _parse_settings(root, diagnostics)
        _check_provider_names(root, diagnostics)
    if findings := yaml_findings + diagnostics.findings:
        raise build_settings_error(os.path.dirname(path), findings)
    settings.pop("nika", None)
    if settings.get("sandbox") in _BACKEND_NAMES:
        settings["sandbox_backend"] = settings["sandbox"]
    return {**settings, "sandbox": settings.get("sandbox") not in ("off", False)}


def _parse_settings(root: Node, diagnostics: DiagnosticCollector) -> Any:
    parser = _build_basic_parser()
    if not isinstance(root.value, dict) or root.value.keys() <= parser.keys.keys():
        return parser.parse_node(root, SETTINGS_FILE, "", diagnostics)
    from nika.project.trigger_keys import parse_triggers

    settings = build_settings_parser().parse_node(root, SETTINGS_FILE, "", diagnostics)
    settings["triggers"] = parse_triggers(settings.get("triggers"), settings.pop("arm", None), diagnostics)
    return settings


def _check_provider_names(root: Node, diagnostics: DiagnosticCollector) -> None:
    """Check that each key of `prices` is `provider/model`, and each key of `limits` is a provider."""
    from nika.catalog.providers import PROVIDERS

    providers = {*PROVIDERS, "decision", "embedded"}
    for section in ("prices", "limits"):
        section_node = root.get(section)
        if section_node is None or not isinstance(section_node.value, dict):
            continue
        for name, node in section_node.value.items():
            provider, _, model = name.partition("/")
            if provider not in providers:
                detail = f"There is no provider `{provider}`.{diagnostics.suggest_name(provider, providers)}"
                diagnostics.add("", node.key_span, detail, "`nika catalog` lists them.")
            elif section == "limits" and name != provider:
                diagnostics.add("", node.key_span, "A limit is for a whole provider.", f"Write `{provider}`.")
            elif section == "prices" and not model:
                diagnostics.add("", node.key_span, "A price is for one model.", f"Write `{provider}/MODEL`.")
