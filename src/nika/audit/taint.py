"""Propagates labels, such as "untrusted" or a secret's name, along the data flow of one file.

The flow graph spans inline workflows, and a `loop` makes it cyclic. It is built backwards from each value that a rule
asks about, and labels are then pushed forwards until none changes. A set of labels is a bit mask.

Invariants:
- A node is expanded once, so all queries together take time linear in the graph, for each label.
- Each label of a node records the flow that first brought it, so a path that is traced back never repeats a node.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from nika.audit.context import AnalysisContext
from nika.audit.data_flow import RecordPart, Source
from nika.audit.inline_scopes import get_captured_value, get_inline_child
from nika.language.model import Task


class Flow(NamedTuple):
    """A source, with the workflow to which its name belongs."""

    context: AnalysisContext
    source: Source

    @property
    def node(self) -> Hashable:
        """What identifies the data, wherever it is read."""
        source = self.source
        has_entries = source.root == "inputs" or source.name in self.context.children
        return self.context, source.root, source.name, source.part, source.key if has_entries else None


def list_flows(context: AnalysisContext, sources: Iterable[Source]) -> list[Flow]:
    """Return `sources`, which are in the workflow of `context`, as flows."""
    return [Flow(context, source) for source in sources]


class Taint:
    """The labels of the data in one file. A subclass says where labels originate, and what does not carry them on."""

    def __init__(self) -> None:
        self._masks: dict[Hashable, int] = {}
        self._carriers: dict[Hashable, list[tuple[int, Flow]]] = {}  # the labels that each flow brought to a node

    def get_own_mask(self, flow: Flow) -> int:
        """Return the labels that originate in `flow`."""
        raise NotImplementedError

    def find_result_flows(self, context: AnalysisContext, task: Task, source: Source) -> list[Flow]:
        """Return the flows into the output or the error text of the verb of `task`, whichever `source` reads."""
        if inline_child := get_inline_child(context, task):
            return _find_child_flows(inline_child, source)
        flows = list_flows(context, context.data_flow.find_verb_sources(task))
        child = context.children.get(task.name)
        return flows + _find_child_flows(child, source) if child else flows

    def find_upstream_flows(self, flow: Flow) -> list[Flow]:
        """Return the flows from which the data of `flow` is made."""
        context, source = flow
        if source.root == "inputs" and context.caller:
            parent, call = context.caller
            captured_value = get_captured_value(call, source.name)
            return list_flows(parent, parent.data_flow.find_sources(call, captured_value, source.key))
        if not source.is_task_data:
            return []
        task = context.workflow.tasks[source.name]
        if source.part is RecordPart.ITEM:
            return list_flows(context, context.data_flow.find_sources(task, task.for_each and task.for_each.items))
        recovery_sources = context.data_flow.find_recovery_sources(task) if source.part is RecordPart.OUTPUT else []
        return self.find_result_flows(context, task, source) + list_flows(context, recovery_sources)

    def get_mask(self, flows: Iterable[Flow]) -> int:
        """Return the labels that any of `flows` carries."""
        mask = 0
        for flow in flows:
            if flow.node not in self._masks:
                self._propagate(flow)
            mask |= self._masks[flow.node]
        return mask

    def find_carrier(self, flows: Iterable[Flow], label: int) -> Flow | None:
        """Return the first of `flows` that carries `label`."""
        return next((flow for flow in flows if self.get_mask((flow,)) & label), None)

    def iter_path(self, flow: Flow, label: int) -> Iterator[Flow]:
        """Yield `flow`, which carries `label`, and then each flow back to the one in which `label` originates."""
        current: Flow | None = flow
        while current:
            yield current
            current = next((carrier for mask, carrier in self._carriers.get(current.node, ()) if mask & label), None)

    def _propagate(self, start: Flow) -> None:
        """Compute the labels of `start`, and of each node upstream of it that has none yet."""
        masks = self._masks
        masks[start.node] = self.get_own_mask(start)
        unexpanded = [start]
        readers: dict[Hashable, list[tuple[Hashable, Flow]]] = {}
        while unexpanded:
            reader = unexpanded.pop()
            for flow in self.find_upstream_flows(reader):
                readers.setdefault(flow.node, []).append((reader.node, flow))
                if flow.node not in masks:
                    masks[flow.node] = self.get_own_mask(flow)
                    unexpanded.append(flow)
        changed = [node for node in readers if masks[node]]
        for node in changed:  # breadth first, so that a path in a message is a shortest one
            for reader_node, flow in readers.get(node, ()):
                if added_mask := masks[node] & ~masks[reader_node]:
                    masks[reader_node] |= added_mask
                    self._carriers.setdefault(reader_node, []).append((added_mask, flow))
                    changed.append(reader_node)


def _find_child_flows(child: AnalysisContext, source: Source) -> list[Flow]:
    """Return the flows inside `child` into the part of its caller's record that `source` reads."""
    if source.part is RecordPart.ERROR_TEXT:  # a call fails with the error of one of its tasks
        errors = (Source("tasks", name, "error", (), source.span, source.part) for name in child.workflow.tasks)
        return list_flows(child, errors)
    outputs = child.workflow.outputs
    selected = [outputs[source.key]] if isinstance(source.key, str) and source.key in outputs else outputs.values()
    return list_flows(child, child.data_flow.find_sources(None, [output.value for output in selected]))
