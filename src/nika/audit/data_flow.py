"""Traces the data in a value to its sources, through `with:` bindings, `item`, `loop`, `error` and groups."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any

from msgspec import Struct

from nika.audit.template_fields import KeyPath, get_bare_reference, get_verb_values
from nika.language.expressions.syntax_tree import Reference
from nika.language.findings import Span
from nika.language.graph import get_groups
from nika.language.model import ITEM_ROWS_FIELD, METADATA_FIELDS, Task, Workflow
from nika.language.templates import TemplatedValue, iter_references

_LOOP_PREVIOUS = "loop.previous"


class RecordPart(Enum):
    """The parts of a task's record that differ in where their data comes from."""

    OUTPUT = auto()
    ERROR_TEXT = auto()  # `message` and `details`, which may repeat what a server, program or model wrote
    ERROR_CODE = auto()  # the engine's own constants
    ERROR_CLASS = auto()  # `category` and `transient`: constants too
    ITEM = auto()  # an element of the `for_each` collection, in a row of `tasks.NAME.items`
    METADATA = auto()  # the status, the cause and the times


_DATA_PARTS = (RecordPart.OUTPUT, RecordPart.ERROR_TEXT, RecordPart.ITEM)
_PARTS_BY_ERROR_FIELD: dict[str | int, RecordPart] = {
    "code": RecordPart.ERROR_CODE,
    "category": RecordPart.ERROR_CLASS,
    "transient": RecordPart.ERROR_CLASS,
}


class Source(Struct, frozen=True, gc=False):
    """An input, a constant, a secret or one part of a task's record that a value reads."""

    root: str  # inputs, const, secrets or tasks
    name: str
    field: str  # of a task's record; empty for the entire record, and for the other roots
    via: tuple[str, ...]  # the bindings that the data passes through, in order
    span: Span  # of the reference in the analyzed value
    part: RecordPart | None = None  # None unless `root` is tasks
    key: str | int | None = None  # the only entry of the input or the output that is read; None for all of it

    @property
    def is_task_data(self) -> bool:
        """Whether it is a task's output, item or error text, as opposed to a fact such as its status."""
        return self.part in _DATA_PARTS

    @property
    def steps(self) -> list[str]:
        """The reference to the source, followed by `via`."""
        return [".".join(filter(None, (self.root, self.name, self.field))), *self.via]


class DataFlow:
    """Finds the sources of the values in one workflow."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow

    @cached_property
    def _groups(self) -> dict[str, list[str]]:
        return get_groups(self._workflow)

    def find_sources(self, task: Task | None, value: TemplatedValue, key: str | int | None = None) -> list[Source]:
        """Return the sources of `value`, or only of its entry `key`. `value` is in `task`, or outside any if None."""
        return list(self._iter_sources(task, value, () if key is None else (key,), (), None))

    def find_verb_sources(self, task: Task) -> list[Source]:
        """Return the sources of all arguments of the verb of `task`."""
        return self.find_sources(task, get_verb_values(task.verb))

    def find_recovery_sources(self, task: Task) -> list[Source]:
        """Return the sources of the `on_error.recover` value of `task`."""
        return self.find_sources(task, task.on_error.recover) if task.on_error else []

    def _iter_sources(
        self, task: Task | None, value: TemplatedValue, suffix: KeyPath, via: tuple[str, ...], outer_span: Span | None
    ) -> Iterator[Source]:
        """Yield the sources of `value`. `suffix` is the path that its reader follows into it."""
        if suffix and not get_bare_reference(value):
            suffix = ()
        for reference in iter_references(value):
            span = outer_span or reference.span
            if reference.root in ("tasks", "group"):
                yield from self._iter_record_sources(reference, suffix, via, span)
            elif reference.root in ("inputs", "const", "secrets"):
                key = _get_first(reference.path[1:] + suffix) if reference.path else None
                for name in _select_names(getattr(self._workflow, reference.root), reference.path):
                    yield Source(reference.root, name, "", via, span, key=key)
            elif task:
                yield from self._iter_local_sources(task, reference, suffix, via, span)

    def _iter_local_sources(
        self, task: Task, reference: Reference, suffix: KeyPath, via: tuple[str, ...], span: Span
    ) -> Iterator[Source]:
        """Yield the sources of a `reference` to a name that `task` defines. The tests of `via` end a circular one."""
        root, path = reference.root, reference.path
        suffix = path[1:] + suffix if path else ()
        if root == "with" and (not via or via[0] in ("item", _LOOP_PREVIOUS)):
            for name in _select_names(task.bindings, path):
                yield from self._iter_sources(task, task.bindings[name], suffix, (f"with.{name}", *via), span)
        elif root == "item" and task.for_each and "item" not in via:
            yield from self._iter_sources(task, task.for_each.items, (), ("item", *via), span)
        elif root == "loop" and task.loop and path[:1] != ("index",) and _LOOP_PREVIOUS not in via:
            step = "loop.output" if path[:1] == ("output",) else _LOOP_PREVIOUS
            yield Source("tasks", task.name, "output", (step, *via), span, RecordPart.OUTPUT, _get_first(suffix))
            if step == _LOOP_PREVIOUS:
                yield from self._iter_sources(task, task.loop.initial, suffix, (step, *via), span)
        elif root == "error":
            yield Source("tasks", task.name, "error", via, span, _get_error_part(path))

    def _iter_record_sources(
        self, reference: Reference, suffix: KeyPath, via: tuple[str, ...], span: Span
    ) -> Iterator[Source]:
        tasks, path = self._workflow.tasks, reference.path
        if reference.root == "tasks":
            names, record_path = _select_names(tasks, path), path[1:]
        else:
            names = [member for group in _select_names(self._groups, path) for member in self._groups[group]]
            record_path = path[2:]
            if record_path[:1] == ("id",):
                return
        field = str(record_path[0]) if record_path else ""
        key = _get_first(record_path[1:] + suffix) if field == "output" else None
        for name in names:
            for part in _list_record_parts(tasks[name], record_path):
                yield Source("tasks", name, field, via, span, part, key)


def _list_record_parts(task: Task, path: KeyPath) -> tuple[RecordPart, ...]:
    """Return the parts of the record of `task` that are at `path` or below it."""
    match path:
        case ():
            return (*_DATA_PARTS, RecordPart.METADATA)
        case ("error", *error_path):
            return (_get_error_part(tuple(error_path)),)
        case (field, *_) if field in METADATA_FIELDS:
            return (RecordPart.METADATA,)
        case (field, *row_path) if field == ITEM_ROWS_FIELD and field not in task.extract:
            member_path = tuple(row_path[1:])
            return (RecordPart.ITEM,) if member_path[:1] == ("item",) else _list_record_parts(task, member_path)
    return (RecordPart.OUTPUT,)


def _get_error_part(path: KeyPath) -> RecordPart:
    return _PARTS_BY_ERROR_FIELD.get(path[0], RecordPart.ERROR_TEXT) if path else RecordPart.ERROR_TEXT


def _get_first(path: KeyPath) -> str | int | None:
    return path[0] if path else None


def _select_names(declared: dict[str, Any], path: KeyPath) -> list[str]:
    """Return the entry of `declared` that `path` names, or all entries if `path` is empty (a computed key)."""
    if not path:
        return list(declared)
    return [path[0]] if isinstance(path[0], str) and path[0] in declared else []
