"""Finds the references inside `${{ }}` in YAML source text, and renames their namespaces."""

import re
from collections.abc import Iterable, Iterator

from nika.audit.repairs.editor import YamlEditor, get_entries
from nika.language.parser.list_form import TEMPLATED_KEYS
from nika.language.parser.task_keys import VERBS
from nika.language.yaml_tree import Node

_EXPRESSION = re.compile(r"""(?s)(?<!\\)(?P<backslashes>\\*+)\$\{\{(?P<body>(?:'[^']*+'|\{[^{}]*+\}|(?!\}\}).)*+)""")
_STRING_OR_REFERENCE = re.compile(
    r"""(?a)'[^']*+'|"[^"]*+"|(?<![\w.])(?P<root>\w+)(?:\.(?P<name>\w+)\.(?P<field>\w+))?"""
)


def iter_references(editor: YamlEditor, nodes: Iterable[Node | None]) -> Iterator[re.Match[str]]:
    """Yield a match for each reference under `nodes`: its `root`, and its `name` and `field` if it has both."""
    for node in filter(None, nodes):
        if isinstance(node.value, dict | list):
            yield from iter_references(editor, node.value.values() if isinstance(node.value, dict) else node.value)
        elif isinstance(node.value, str) and "${{" in node.value:
            backslash_width = 2 if editor.text[node.start] == '"' else 1
            for expression in _EXPRESSION.finditer(editor.text, node.start, node.end):
                is_escaped = len(expression["backslashes"]) // backslash_width % 2 == 1
                if not is_escaped:
                    matches = _STRING_OR_REFERENCE.finditer(editor.text, *expression.span("body"))
                    yield from (match for match in matches if match["root"])


def get_body_nodes(task: Node) -> list[Node | None]:
    """Return the nodes of `task` that, in the map form, read other tasks only through bindings."""
    fields = (node for verb in VERBS for key, node in get_entries(task.get(verb)).items() if key in TEMPLATED_KEYS)
    return [task.get("when"), task.get("for_each"), *fields]


def rename_reference_roots(editor: YamlEditor, renames: dict[str, str]) -> None:
    """Apply `renames` to the first word of every reference, and of every `lift.from`."""
    root = editor.root
    nodes = [root.get("model"), root.get("outputs"), get_entries(root.get("fence")).get("supervisors")]
    for task in editor.tasks.values():
        nodes += *get_body_nodes(task), task.get("with"), task.get("on_error")
        _rename_lift_sources(editor, task.get("lift"), renames)
    for match in iter_references(editor, nodes):
        if match["root"] in renames:
            editor.replace_text(*match.span("root"), renames[match["root"]])


def _rename_lift_sources(editor: YamlEditor, lifts: Node | None, renames: dict[str, str]) -> None:
    for lift in lifts.value if lifts and isinstance(lifts.value, list) else ():
        if source := lift.get("from"):
            namespace, _, path = str(source.value).partition(".")
            if namespace in renames:
                editor.replace_value(source, f"{renames[namespace]}.{path}")
