"""The fields of a task that name a file or a model, as opposed to those that carry data."""

from collections.abc import Iterator

from nika.audit.effects import ResourceAccess
from nika.catalog.tools import TOOLS
from nika.catalog.tools.declaration import UNKNOWN_VALUE
from nika.language.model import Agent, Exec, Infer, InvokeTool, Task, Verb
from nika.language.templates import TemplatedValue, map_templates

_MEDIA_ROUTE_ARGUMENTS = ("model", "filename_prefix")


def get_access_value(task: Task, access: ResourceAccess) -> TemplatedValue:
    """Return the value in which the author wrote the target of `access`; None if a model or a child chooses it."""
    verb = task.verb
    if isinstance(verb, InvokeTool) and isinstance(verb.args, dict):
        return verb.args.get(access.key_path[-1])
    if isinstance(verb, Agent) and verb.images and access.key_path[-1] == "save":
        return verb.images.save
    return None


def iter_route_fields(verb: Verb) -> Iterator[tuple[str, TemplatedValue]]:
    """Yield the name and the value of each field of `verb` that names a file, a directory or a model."""
    match verb:
        case Infer():
            yield "model", verb.model
        case Agent():
            yield "model", verb.model
            yield "images.save", verb.images and verb.images.save
        case Exec():
            yield "cwd", verb.cwd
        case InvokeTool(tool=name, args=dict() as args) if name in TOOLS:
            accesses = TOOLS[name].get_required_access(map_templates(args, lambda template: UNKNOWN_VALUE))
            arguments = dict.fromkeys(access.argument for access in accesses if access.access != "net")
            for argument in (*arguments, *(_MEDIA_ROUTE_ARGUMENTS if TOOLS[name].kind == "media" else ())):
                yield f"args.{argument}", _select_paths(args.get(argument))


def _select_paths(value: TemplatedValue) -> TemplatedValue:
    """Return `value` without the data that a mapping holds beside its `path`."""
    if isinstance(value, list):
        return [_select_paths(item) for item in value]
    return value.get("path") if isinstance(value, dict) else value
