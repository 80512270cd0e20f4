"""`nika inspect`: a workflow's graph, as text, Mermaid, Graphviz or JSON."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

from nika.audit.check import check_file
from nika.audit.graph_document import build_graph_document
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import print_findings, sanitize_text
from nika.language.graph import compute_topological_levels
from nika.project.settings import load_project

type Graph = dict[str, Any]

_NON_SCHEDULING_EDGES = ("recovery", "finally", "inline")  # they impose no order, and are drawn dashed
_MAX_LABEL_LENGTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a workflow, or - for standard input")
    parser.add_argument("--format", choices=list(_RENDERERS), default="ascii", help="what to print (default: ascii)")
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")


def run(args: argparse.Namespace) -> int:
    report = check_file(args.file, load_project(config=args.config))
    if not report.valid:
        print_findings(report, sys.stderr, hints=False)
        return ExitStatus.REFUSED
    text = "\n".join(_RENDERERS[args.format](build_graph_document(report)))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return ExitStatus.OK


def _describe_node(node: Graph) -> list[str]:
    """Return a task's action, then its policies, each as one line without control characters."""
    fan_out = node["fan_out"] or {}
    programs = [permit.removeprefix("exec: ") for permit in node["permits"] if permit.startswith("exec: ")]
    program = programs[0] if node["verb"] == "exec" and len(programs) == 1 and programs != ["*"] else ""
    lines = [
        f"{node['verb']} {node.get('tool') or node.get('workflow') or node.get('model') or program}",
        node["when"] and f"when {node['when'].removeprefix('${{').removesuffix('}}')}",
        fan_out and (f"for each of {fan_out['count']} items" if "count" in fan_out else "for each item"),
        "loop" in node and _describe_loop(node["loop"]),
        "retry_max_attempts" in node and f"up to {node['retry_max_attempts']} attempts",
        "on_error" in node and f"on error, {node['on_error']}",
    ]
    return [sanitize_text(" ".join(line.split())) for line in lines if line]


def _describe_loop(loop: Graph) -> str:
    if loop["until"] is None:
        return f"{loop['max_iterations']} times"
    return f"up to {loop['max_iterations']} times, until {loop['until'].removeprefix('${{').removesuffix('}}')}"


def _build_node_label(node: Graph) -> list[str]:
    lines = (
        line if len(line) <= _MAX_LABEL_LENGTH else f"{line[: _MAX_LABEL_LENGTH - 3]}..."
        for line in _describe_node(node)
    )
    return [node["id"], *lines]


def _build_edge_label(edge: Graph) -> str:
    default_labels = {"recovery": "recover", "finally": "unwind", "inline": "runs"}
    return sanitize_text(
        " ".join((edge.get("binding") or edge.get("predicate") or default_labels[edge["kind"]]).split())
    )


def _flatten_graph(graph: Graph, prefix: str = "") -> Graph:
    """Return `graph` with the tasks of its inline workflows as nodes, each first one linked from its caller."""
    nodes = [node | {"id": prefix + node["id"]} for node in graph["nodes"]]
    edges = [edge | {"from": prefix + edge["from"], "to": prefix + edge["to"]} for edge in graph["edges"]]
    for caller in [node for node in nodes if "inline" in node]:
        inline = _flatten_graph(caller["inline"], f"{caller['id']}/")
        linked_ids = {edge["to"] for edge in inline["edges"]}
        first_ids = [node["id"] for node in inline["nodes"] if node["id"] not in linked_ids]
        nodes += inline["nodes"]
        edges += [*({"from": caller["id"], "to": name, "kind": "inline"} for name in first_ids), *inline["edges"]]
    return graph | {"nodes": nodes, "edges": edges}


def _render_ascii(graph: Graph) -> Iterator[str]:
    yield sanitize_text(graph["workflow"])
    for lines in _render_sections(graph):
        yield from ("", *lines)


def _render_sections(graph: Graph) -> Iterator[list[str]]:
    """Yield the lines of each wave, and of the unwind tasks. An inline workflow is indented under its caller."""
    nodes = {node["id"]: node for node in graph["nodes"]}
    incoming: dict[str, list[Graph]] = {name: [] for name in nodes}
    for edge in graph["edges"]:
        incoming[edge["to"]].append(edge)
    dependencies = {
        name: [edge["from"] for edge in edges if edge["kind"] not in _NON_SCHEDULING_EDGES]
        for name, edges in incoming.items()
        if nodes[name]["kind"] == "task"
    }
    sections = {f"wave {number}": names for number, names in enumerate(compute_topological_levels(dependencies), 1)}
    sections["cleanup"] = [name for name in nodes if name not in dependencies]
    width = min(max(map(len, nodes), default=0), 30)
    for title, names in sections.items():
        lines = [title]
        for name in names:
            action, *policies = _describe_node(nodes[name])
            links = [
                f"<- {edge['from']} ({'with.' * ('binding' in edge)}{_build_edge_label(edge)})"
                for edge in incoming[name]
            ]
            inline_lines = chain(*_render_sections(nodes[name]["inline"])) if "inline" in nodes[name] else ()
            lines.append(f"  {name:{width}}  {action}")
            lines += (f"  {'':{width}}    {line}" for line in (*links, *policies, *inline_lines))
        if names:
            yield lines


def _render_mermaid(graph: Graph) -> Iterator[str]:
    def quote_label(*lines: str) -> str:
        escaped = (
            re.sub(r"[^\w .,/:=!'()?-]|(?<!\w)_|_(?!\w)", lambda match: f"#{ord(match[0])};", line) for line in lines
        )
        return f'"{"<br/>".join(escaped)}"'

    graph = _flatten_graph(graph)
    ids = {node["id"]: f"n{number}" for number, node in enumerate(graph["nodes"])}  # a task may be called `end`
    yield "flowchart TD"
    for node in graph["nodes"]:
        label = quote_label(*_build_node_label(node))
        yield f"  {ids[node['id']]}{f'({label})' if node['kind'] == 'finally' else f'[{label}]'}"
    for edge in graph["edges"]:
        arrow = "-.->" if edge["kind"] in _NON_SCHEDULING_EDGES else "-->"
        yield f"  {ids[edge['from']]} {arrow}|{quote_label(_build_edge_label(edge))}| {ids[edge['to']]}"


def _render_dot(graph: Graph) -> Iterator[str]:
    def quote_label(*lines: str) -> str:
        escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    graph = _flatten_graph(graph)
    yield f"digraph {quote_label(sanitize_text(graph['workflow']))} {{"
    yield '  node [shape=box, fontname="Helvetica", margin="0.2,0.1"];'
    yield '  edge [fontname="Helvetica", fontsize=10];'
    for node in graph["nodes"]:
        style = ", style=dashed" if node["kind"] == "finally" else ""
        yield f"  {quote_label(node['id'])} [label={quote_label(*_build_node_label(node))}{style}];"
    for edge in graph["edges"]:
        style = ", style=dashed" if edge["kind"] in _NON_SCHEDULING_EDGES else ""
        label = quote_label(f"  {_build_edge_label(edge)}  ")  # padding keeps the label clear of the arrow
        yield f"  {quote_label(edge['from'])} -> {quote_label(edge['to'])} [label={label}{style}];"
    yield "}"


def _render_json(graph: Graph) -> Iterator[str]:
    yield json.dumps(graph, indent=2)


_RENDERERS = {"ascii": _render_ascii, "mermaid": _render_mermaid, "dot": _render_dot, "json": _render_json}
