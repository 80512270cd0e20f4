"""The side effects of each task. A tool's effects come from its declaration, and a child workflow's from its tasks."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from posixpath import splitext
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from nika.audit.constant_evaluator import UNKNOWN_TEXT, ConstantEvaluator, is_fully_known
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.template_fields import KeyPath
from nika.catalog.tools import TOOLS
from nika.catalog.tools.declaration import UNKNOWN_VALUE, RequiredAccess, Tool
from nika.language.findings import Span
from nika.language.globs import is_within
from nika.language.model import Agent, AgentImages, Exec, Infer, InvokeRequest, InvokeTool, InvokeWorkflow, Task
from nika.language.permits import matches_tool
from nika.language.templates import TemplatedValue, format_as_text
from nika.language.yaml_tree import find_span

_MAX_EXPANDED_ITEMS = 200  # of a literal fan-out, whose paths and hosts are derived item by item
_MAX_CHILD_ANALYSIS_STEPS = 50_000  # tasks and effects analyzed for one child; after that, its arguments are unknown
_MAX_SAVED_IMAGES = 4  # by `agent.images.save`

AccessMode = Literal["read", "write", "net"]
TargetKind = Literal["file", "tree", "pattern"]


class ResourceAccess(Struct, frozen=True):
    """A task's access to a path or a URL."""

    mode: AccessMode
    target: str | None  # may contain UNKNOWN_TEXT; None if it is entirely unknown
    key_path: KeyPath  # of the target, within the task
    kind: TargetKind = "file"
    inputs: tuple[str, ...] = ()  # the inputs whose defaults `target` depends on
    is_deferred: bool = False  # it counts for derived permits, but is checked only at run time
    connection: str | None = None  # the project's connection that a request goes through
    is_include: bool = False  # the called workflow reads it as a skill or `{file:}`, and has checked its own permit

    @property
    def exact_target(self) -> str | None:
        """The target, if it is fully known."""
        return self.target if self.target and UNKNOWN_TEXT not in self.target else None


class Command(Struct, frozen=True):
    """A process that a task starts. `key_path`, `inputs` and `is_deferred` are as in ResourceAccess."""

    program: str | None  # None if it is known only at run time
    key_path: KeyPath
    uses_shell: bool = False
    inputs: tuple[str, ...] = ()
    is_deferred: bool = False


class Effects(Struct, frozen=True):
    """Everything that one task needs a permit for."""

    tools: tuple[str, ...] = ()  # the tool names, and MCP tool patterns, that `permits.tools` must grant
    accesses: tuple[ResourceAccess, ...] = ()
    commands: tuple[Command, ...] = ()
    proposed_tools: tuple[str, ...] = ()  # never called, but shown to a model only if `permits.tools` grants them

    @property
    def uses_mcp(self) -> bool:
        return any(not name.startswith("nika:") for name in self.tools)

    @property
    def uses_network(self) -> bool:
        return any(access.mode == "net" for access in self.accesses)

    @property
    def writes_files(self) -> bool:
        return any(access.mode == "write" for access in self.accesses)

    @property
    def is_external(self) -> bool:
        """Whether the task can send or change anything outside the run."""
        if self is _NO_EFFECTS:
            return False
        return bool(self.commands) or self.uses_network or self.writes_files or self.uses_mcp


class ExpandedValue(NamedTuple):
    """The results of evaluating a value: one, or one for each `for_each` item."""

    results: list[Any]
    is_per_item: bool


_NO_EFFECTS = Effects()


@cached_analysis
def get_effects(context: AnalysisContext) -> dict[str, Effects]:
    """Return the effects of each task by name, on the assumption that the inputs keep their defaults."""
    evaluator = context.default_evaluator
    return {name: _find_task_effects(context, task, evaluator) for name, task in context.workflow.tasks.items()}


def list_connections(context: AnalysisContext) -> list[str]:
    """Return the names of the project's connections that the workflow uses."""
    accesses = (access for effects in get_effects(context).values() for access in effects.accesses)
    return list(dict.fromkeys(access.connection for access in accesses if access.connection))


def get_verb_span(task: Task) -> Span:
    """Return the span that best identifies what `task` does."""
    match task.verb:
        case InvokeTool():
            return find_span(task.node, "invoke", "tool")
        case InvokeWorkflow():
            return find_span(task.node, "invoke", "workflow")
        case InvokeRequest():
            return find_span(task.node, "invoke", "allow", key=True)
        case verb:
            return find_span(task.node, verb.keyword, key=True)


def get_callable_patterns(task: Task) -> tuple[str, ...]:
    """Return the patterns of the tools that a model can make `task` call."""
    verb = task.verb
    if isinstance(verb, Agent):
        return verb.tools
    return verb.allow if isinstance(verb, InvokeRequest) else ()


def get_callable_key_path(task: Task) -> KeyPath:
    """Return the key path of the list that `get_callable_patterns` returns."""
    return ("agent", "tools") if isinstance(task.verb, Agent) else ("invoke", "allow")


@lru_cache(maxsize=256)
def match_builtin_tools(patterns: tuple[str, ...]) -> tuple[Tool, ...]:
    """Return the built-in tools that `patterns` admit. Some match only by their exact name."""
    matches = (tool for name, tool in TOOLS.items() if matches_tool(patterns, name))
    return tuple(tool for tool in matches if not tool.needs_exact_name or tool.name in patterns)


def select_mcp_patterns(patterns: tuple[str, ...]) -> list[str]:
    """Return the entries of `patterns` that admit an MCP tool."""
    grants = (pattern for pattern in patterns if pattern.startswith(("mcp:", "*")))
    return [pattern for pattern in grants if matches_tool(patterns, pattern)]


def expand_per_item(task: Task, evaluator: ConstantEvaluator, value: TemplatedValue) -> ExpandedValue:
    """Evaluate `value` once, or once for each item if it is otherwise unknown and the items of `task` are known."""
    result = evaluator.evaluate_value(task, value)
    if task.for_each and not is_fully_known(result):
        items = evaluator.evaluate_value(task, task.for_each.items)
        if isinstance(items, list) and 0 < len(items) <= _MAX_EXPANDED_ITEMS and is_fully_known(items):
            return ExpandedValue([evaluator.evaluate_value(task, value, item) for item in items], True)
    return ExpandedValue([result], False)


def _find_task_effects(context: AnalysisContext, task: Task, evaluator: ConstantEvaluator) -> Effects:
    effects = _find_verb_effects(context, task, evaluator)
    if not (context.project.connections and effects.uses_mcp) or task.name in context.children:
        return effects
    connections, patterns = context.project.connections, get_callable_patterns(task)
    key_path = get_callable_key_path(task) if patterns else ("invoke", "tool")
    requests = tuple(
        ResourceAccess("net", f"{connections[name].base_url}/", key_path, connection=name)
        for server in context.project.find_permitted_servers(patterns or effects.tools).values()
        if (name := server.connection) and name in connections
    )
    return _merge_effects([effects, Effects(accesses=requests)])


def _find_verb_effects(context: AnalysisContext, task: Task, evaluator: ConstantEvaluator) -> Effects:
    match task.verb:
        case InvokeTool(tool=name, args=args):
            return _find_tool_effects(context, task, evaluator, name, args if isinstance(args, dict) else {})
        case Exec(command=[program, *_]):
            return Effects(commands=tuple(_iter_commands(context, task, evaluator, program)))
        case Exec(shell=shell):
            key = "command" if shell is None else "shell"
            return Effects(commands=(Command(None, ("exec", key), uses_shell=shell is not None),))
        case Infer(vision=vision, propose=patterns) if vision or patterns:
            accesses = tuple(_iter_image_accesses(context, task, evaluator, vision)) if vision else ()
            return Effects(accesses=accesses, proposed_tools=_list_required_tools(patterns or ()))
        case Agent(vision=vision, images=images) if vision or images:
            accesses = tuple(_iter_image_accesses(context, task, evaluator, vision)) if vision else ()
            output_effects = _find_image_output_effects(context, task, evaluator, images) if images else _NO_EFFECTS
            return _merge_effects([_find_model_chosen_effects(task), Effects(accesses=accesses), output_effects])
        case Agent() | InvokeRequest():
            return _find_model_chosen_effects(task)
        case InvokeWorkflow(args=args) if task.name in context.children:
            return _find_child_effects(context, task, evaluator, args)
    return _NO_EFFECTS


def _list_required_tools(patterns: tuple[str, ...]) -> tuple[str, ...]:
    builtin_names = (tool.name for tool in match_builtin_tools(patterns) if tool.needs_permit)
    return (*builtin_names, *select_mcp_patterns(patterns))


def _find_inputs(context: AnalysisContext, task: Task, value: TemplatedValue) -> tuple[str, ...]:
    if type(value) is str:
        return ()
    sources = context.data_flow.find_sources(task, value)
    return tuple(dict.fromkeys(source.name for source in sources if source.root == "inputs"))


def _iter_commands(
    context: AnalysisContext, task: Task, evaluator: ConstantEvaluator, program: TemplatedValue
) -> Iterator[Command]:
    inputs = _find_inputs(context, task, program)
    results, is_per_item = expand_per_item(task, evaluator, program)
    for name in sorted({format_as_text(result) if is_fully_known(result) else None for result in results}, key=repr):
        yield Command(name, ("exec", "command", 0), inputs=inputs, is_deferred=is_per_item)


def _find_tool_effects(
    context: AnalysisContext, task: Task, evaluator: ConstantEvaluator, name: str, args: dict[str, TemplatedValue]
) -> Effects:
    tool = TOOLS.get(name)
    if tool is None:
        return Effects((name,)) if name.startswith("mcp:") else _NO_EFFECTS
    is_decision = tool.kind == "run" and tool.implementation  # what it reads depends on the arguments' values
    if not (
        tool.needs_permit
        or is_decision
        or any(True for _ in tool.get_required_access(dict.fromkeys(args, UNKNOWN_VALUE)))
    ):
        return _NO_EFFECTS
    calls, is_per_item = expand_per_item(task, evaluator, args)
    common_requirements = set(tool.get_required_access(evaluator.evaluate_value(task, args))) if is_per_item else set()
    accesses: Iterable[ResourceAccess] = (
        ResourceAccess(
            requirement.access,
            requirement.target,
            ("invoke", "args", requirement.argument),
            _get_target_kind(requirement),
            _find_inputs(context, task, args.get(requirement.argument)),
            is_deferred=requirement.is_runtime_only or (is_per_item and requirement not in common_requirements),
        )
        for call_args in calls
        for requirement in tool.get_required_access(call_args)
    )
    if name == "nika:fetch" and "connection" in args:
        accesses = (_resolve_connection(context, access, args["connection"]) for access in accesses)
    return Effects((name,) if tool.needs_permit else (), tuple(dict.fromkeys(accesses)))


def _resolve_connection(context: AnalysisContext, access: ResourceAccess, name: TemplatedValue) -> ResourceAccess:
    """Return `access` with the URL for its target, if that is a `path` of the connection `name`."""
    if access.mode != "net":
        return access
    if not isinstance(name, str) or name not in context.project.connections:
        return structs.replace(access, target=None, is_deferred=True)
    path = access.target if access.target and access.target.startswith("/") else f"/{UNKNOWN_TEXT}"
    target = context.project.connections[name].base_url + path
    return structs.replace(access, target=target, inputs=(), is_deferred=False, connection=name)


def _get_target_kind(requirement: RequiredAccess) -> TargetKind:
    if requirement.argument == "pattern":
        return "pattern"
    return "tree" if requirement.is_recursive or requirement.argument == "output_dir" else "file"


def _iter_image_accesses(
    context: AnalysisContext, task: Task, evaluator: ConstantEvaluator, vision: TemplatedValue
) -> Iterator[ResourceAccess]:
    inputs = _find_inputs(context, task, vision)
    results, is_per_item = expand_per_item(task, evaluator, vision)
    for images in results:
        for index, image in enumerate(images if isinstance(images, list) else [{"path": UNKNOWN_VALUE}]):
            if isinstance(image, dict) and "path" in image:
                path = image["path"] if isinstance(image["path"], str) else None
                key_path = (task.verb.keyword, "vision", index, "path")
                yield ResourceAccess("read", path, key_path, inputs=inputs, is_deferred=is_per_item)


def _find_image_output_effects(
    context: AnalysisContext, task: Task, evaluator: ConstantEvaluator, images: AgentImages
) -> Effects:
    paths: list[str | None] = []
    if images.save is not None:
        path = evaluator.evaluate_value(task, images.save)
        paths = [None]
        if isinstance(path, str):
            stem, suffix = splitext(path)
            paths = [path, *(f"{stem}-{number}{suffix}" for number in range(2, _MAX_SAVED_IMAGES + 1))]
    inputs = _find_inputs(context, task, images.save)
    accesses = tuple(ResourceAccess("write", path, ("agent", "images", "save"), inputs=inputs) for path in paths)
    return Effects(("nika:image_generate",) if images.draw_model else (), accesses)


def _find_model_chosen_effects(task: Task) -> Effects:
    """Return the effects of calling every tool and command that `task` offers to a model, with unknown arguments."""
    verb, patterns = task.verb, get_callable_patterns(task)
    accesses = (
        ResourceAccess(requirement.access, None, get_callable_key_path(task), is_deferred=not tool.needs_permit)
        for tool in match_builtin_tools(patterns)
        for requirement in tool.get_required_access(dict.fromkeys(tool.parameters["properties"], UNKNOWN_VALUE))
    )
    commands: Iterable[Command] = ()
    if isinstance(verb, Agent):
        commands = (Command(argv[0], ("agent", "commands", name)) for name, argv in verb.commands.items() if argv)
    return Effects(_list_required_tools(patterns), tuple(dict.fromkeys(accesses)), tuple(commands))


def _find_child_effects(
    context: AnalysisContext, task: Task, evaluator: ConstantEvaluator, args: TemplatedValue
) -> Effects:
    """Return all effects of the child workflow that `task` calls, with `args` in place of the child's defaults."""
    analyzer = _get_call_analyzer(context.children[task.name])
    inputs = _find_inputs(context, task, args)
    calls, is_per_item = expand_per_item(task, evaluator, args)
    all_effects = _merge_effects([analyzer.find_effects(call_args) for call_args in calls])
    common_effects = analyzer.find_effects(evaluator.evaluate_value(task, args)) if is_per_item else all_effects
    common_to_all_items = {*common_effects.accesses, *common_effects.commands}

    def attribute_to_caller[E: (ResourceAccess, Command)](effect: E) -> E:
        return structs.replace(
            effect,
            key_path=("invoke", "workflow"),
            inputs=inputs if effect.inputs else (),
            is_deferred=effect.is_deferred or effect not in common_to_all_items,
        )

    return structs.replace(
        all_effects,
        accesses=tuple(dict.fromkeys(map(attribute_to_caller, all_effects.accesses))),
        commands=tuple(dict.fromkeys(map(attribute_to_caller, all_effects.commands))),
    )


def _find_include_effects(child: AnalysisContext) -> Effects:
    """Return a read of each skill and `{file:}` outside the directory of `child`, so that its callers must grant it."""
    root = os.path.realpath(child.project.root)
    directory = os.path.dirname(os.path.join(root, child.workflow.path))
    paths = (os.path.relpath(path, root) for path in child.workflow.includes if not is_within(path, directory))
    targets = (path if path.startswith("../") else f"./{path}" for path in paths)
    return Effects(accesses=tuple(ResourceAccess("read", target, (), is_include=True) for target in targets))


class _CallAnalyzer:
    """Finds the effects of calls to one child workflow. Only tasks that depend on its inputs are analyzed per call."""

    def __init__(self, child: AnalysisContext) -> None:
        self._child = child
        self._input_dependent_tasks: list[Task] = []
        constant_effects = [] if child.caller else [_find_include_effects(child)]
        for name, effects in get_effects(child).items():
            if any(access.inputs for access in effects.accesses) or any(command.inputs for command in effects.commands):
                self._input_dependent_tasks.append(child.workflow.tasks[name])
            else:
                constant_effects.append(effects)
        self._constant_effects = _merge_effects(constant_effects)
        self._effects_by_args: dict[str, Effects] = {}
        self._step_count = 0

    def find_effects(self, args: Any) -> Effects:
        tasks = self._input_dependent_tasks
        if not tasks:
            return self._constant_effects
        if self._step_count > _MAX_CHILD_ANALYSIS_STEPS or not isinstance(args, dict):
            args = dict.fromkeys(self._child.workflow.inputs, UNKNOWN_VALUE)
        if (key := repr(args)) not in self._effects_by_args:
            evaluator = ConstantEvaluator(self._child.workflow, args)
            task_effects = (_find_task_effects(self._child, task, evaluator) for task in tasks)
            effects = self._effects_by_args[key] = _merge_effects([self._constant_effects, *task_effects])
            self._step_count += len(tasks) + len(effects.accesses) + len(effects.commands)
        return self._effects_by_args[key]


@cached_analysis
def _get_call_analyzer(child: AnalysisContext) -> _CallAnalyzer:
    return _CallAnalyzer(child)


def _merge_effects(parts: list[Effects]) -> Effects:
    if len(parts) == 1:
        return parts[0]
    fields = (chain.from_iterable(map(attrgetter(name), parts)) for name in Effects.__struct_fields__)
    return Effects(*(tuple(dict.fromkeys(field)) for field in fields))
