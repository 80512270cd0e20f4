"""Literal text that was probably meant as a reference, shell syntax, a path pattern or a longer string."""

import re
from collections.abc import Collection, Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import Effects, get_effects
from nika.audit.template_fields import get_literal_argv
from nika.language.findings import Hint, Span
from nika.language.model import Exec, Task, Workflow
from nika.language.yaml_tree import Node, find_span

_RULE = "plain-text"
_REFERENCE_PATTERN = (
    r"(?P<path>(?P<root>inputs|const|vars|secrets|with|tasks|item)\b(?:\.(?P<name>\w+))?(?:\.\w+|\[\d+\]){0,20})"
)
_FOREIGN_TEMPLATE_PATTERN = rf"(?<![\w$\\{{])(?:\$ \{{|\$\{{(?= ?vars)|\$ \{{\{{|\{{\{{) ?{_REFERENCE_PATTERN} ?\}}\}}?"
_SHELL_OPERATORS = frozenset(("|", "||", "&&", ">", ">>", "<", "2>&1"))


def check_plain_text(context: AnalysisContext) -> Iterator[Hint]:
    """Check the strings in `outputs:`, and in each task's bindings and verb."""
    workflow = context.workflow
    for node in _iter_string_nodes(workflow.node.get("outputs")):
        yield from _check_missing_braces(workflow, None, node)
    for task in workflow.tasks.values():
        for key in ("with", "infer", "agent", "exec", "invoke"):
            for node in _iter_string_nodes(task.node.get(key)):
                yield from _check_missing_braces(workflow, task, node)
                yield from _check_accidental_comment(task, node)
        if isinstance(task.verb, Exec) and isinstance(task.verb.command, list):
            yield from _check_shell_syntax(task, get_literal_argv(task.verb))
        yield from _check_unexpanded_paths(task, get_effects(context)[task.name])


def _iter_string_nodes(root: Node | None) -> Iterator[Node]:
    queue = [root] if root else []
    for node in queue:
        if type(node.value) is str:
            yield node
        elif isinstance(node.value, dict | list):
            queue += node.value.values() if isinstance(node.value, dict) else node.value


def _get_subspan(node: Node, start: int, end: int) -> Span:
    return node.source.get_span(node.start + start, node.start + end)


def _check_missing_braces(workflow: Workflow, task: Task | None, node: Node) -> Iterator[Hint]:
    """Only declared names are reported, so that a prompt can mention other template languages."""
    text, task_name = node.value, task.name if task else None
    if "{" not in text:
        match = re.fullmatch(_REFERENCE_PATTERN, text) if "." in text else None
        if match and not _resembles_file_name(match) and _is_declared(workflow, task, match):
            detail = f"Without `${{{{ }}}}` this is the text `{text}`, and not that value."
            yield Hint(_RULE, detail, node.span, task_name, f'Write "${{{{ {text} }}}}".')
    elif text.count("{") > 2 * text.count("${{"):
        for match in re.finditer(_FOREIGN_TEMPLATE_PATTERN, node.raw):
            if _is_declared(workflow, task, match):
                detail = f"`{match[0]}` is not interpolated: it is passed on as written."
                fix = f"Write `${{{{ {match['path']} }}}}`."
                yield Hint(_RULE, detail, _get_subspan(node, *match.span()), task_name, fix)


def _resembles_file_name(match: re.Match[str]) -> bool:
    """Without braces, `item.json` and `tasks.md` are more likely files than references."""
    return match["root"] == "item" or (match["root"] == "tasks" and match[0].count(".") <= 1)


def _is_declared(workflow: Workflow, task: Task | None, match: re.Match[str]) -> bool:
    if match["root"] == "item":
        return bool(task and task.for_each)
    declarations: dict[str, Collection[str]] = {
        "inputs": workflow.inputs,
        "vars": workflow.inputs,
        "const": workflow.const,
        "secrets": workflow.secrets,
        "with": task.bindings if task else (),
        "tasks": workflow.tasks,
    }
    return match["name"] in declarations[match["root"]]


def _check_accidental_comment(task: Task, node: Node) -> Iterator[Hint]:
    """A deliberate comment has a space after its `#`, so `issue #12` in a plain scalar is an accidental one."""
    source = node.source.text
    if source.startswith(" #", node.end) and source[node.end + 2 : node.end + 3].isdigit() and node.raw == node.value:
        detail = f"YAML reads ` #` as the start of a comment, so this text ends after `{node.value[-30:]}`."
        span = _get_subspan(node, node.size + 1, node.size + 2)
        yield Hint(_RULE, detail, span, task.name, "Put the whole text in quotes.")


def _check_shell_syntax(task: Task, argv: list[str]) -> Iterator[Hint]:
    if re.match(r"[^/\s]+ ", argv[0]):
        detail = f"`command` runs no shell, so all of `{argv[0]}` is taken as the program's name."
        yield Hint(_RULE, detail, find_span(task.node, "exec", "command", 0), task.name, "Make each word an entry.")
    if operator_index := next((index for index, word in enumerate(argv) if word in _SHELL_OPERATORS), 0):
        detail = f"`command` runs no shell, so `{argv[operator_index]}` is only an argument to the program."
        span = find_span(task.node, "exec", "command", operator_index)
        yield Hint(_RULE, detail, span, task.name, "Write the line under `shell:`, or use a second task with `stdin`.")


def _check_unexpanded_paths(task: Task, effects: Effects) -> Iterator[Hint]:
    for access in effects.accesses:
        path = access.target or ""
        if access.mode != "net" and path.startswith("~/"):
            detail = "`~` is not expanded here, so this names a directory called `~` in the working directory."
            yield Hint(_RULE, detail, find_span(task.node, *access.key_path), task.name, "Write the absolute path.")
        elif access.mode == "read" and access.kind == "file" and "*" in path:
            detail = "This is the name of one file, so its `*` matches nothing."
            fix = "List the files with `nika:glob`, and read them with `for_each`."
            yield Hint(_RULE, detail, find_span(task.node, *access.key_path), task.name, fix)
