"""The declaration of a tool: all that can be known about it without importing its implementation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

Args = Mapping[str, Any]


class UnknownValue:
    """A placeholder, at any depth of the arguments, for a value that is unknown before the run."""


UNKNOWN_VALUE = UnknownValue()

INVALID_ARGUMENT_CODE = "NIKA-BUILTIN-001"


class RequiredAccess(Struct, frozen=True):
    """A file or host that one call accesses."""

    access: Literal["read", "write", "net"]
    target: str | None  # a path, a path glob or a URL; None if the argument is unknown
    argument: str
    is_runtime_only: bool = False  # derived permits include it, but only the run may deny it
    is_recursive: bool = False  # the target may be a directory whose content is accessed: `target/**`


class ArgumentError(Struct, frozen=True):
    """An error in a call's arguments."""

    code: str
    message: str
    argument: str | None = None
    key_path: tuple[str | int, ...] = ()  # the key path from that argument to the error


def _return_empty(args: Args) -> Iterable[Any]:
    return ()


def _return_true(args: Args) -> bool:
    return True


class Tool(Struct, frozen=True, kw_only=True):
    """A built-in tool. Its callables receive a call's arguments, which may contain UNKNOWN_VALUE."""

    name: str
    description: str
    parameters: dict[str, Any]  # a closed JSON Schema object, with a description on each property
    returns: str
    # executor: the executor calls `implementation` with a ToolContext.
    # run: the engine runs it, since it needs the run's state (a question, the clock, a model).
    # loop: it exists only inside an agent's loop.
    # media: valid language that this engine does not run.
    kind: Literal["executor", "run", "loop", "media"] = "executor"
    implementation: str = ""  # "module:function"
    needs_permit: bool = True  # whether `permits.tools` must list it
    read_only: bool = False  # it reads files and has no other effect, so its result is stale once they change
    uses_change_log: bool = False  # it shows or undoes the run's file changes
    get_required_access: Callable[[Args], Iterable[RequiredAccess]] = _return_empty
    is_repeatable: Callable[[Args], bool] = _return_true  # whether a call interrupted by a crash is safe to repeat
    find_argument_errors: Callable[[Args], Iterable[ArgumentError]] = (
        _return_empty  # the constraints that `parameters` cannot express
    )
    invalid_argument_code: str = INVALID_ARGUMENT_CODE  # the code for an argument of the wrong type or range
    codes_by_argument: dict[str, str] = {}  # overrides `invalid_argument_code`
    runtime_argument_code: str = "NIKA-INVOKE-002"  # replaces INVALID_ARGUMENT_CODE during the run
    checks_literals_only: bool = False  # `check` leaves each template to the run, even if it knows its value
    find_portability_errors: Callable[[Args], Iterable[ArgumentError]] = _return_empty  # hints, unless `--portable`
    is_extension: bool = False  # the specification does not have this tool, so `check --portable` refuses it
    list_extensions: Callable[[Args], Iterable[str]] = _return_empty  # the arguments that are not in the specification
    task_only_arguments: tuple[str, ...] = ()  # a model may not set these, so its tool definition omits them
    grammars: dict[str, Literal["jq", "regex", "duration", "schema"]] = {}  # arguments that `check` can compile

    @property
    def needs_exact_name(self) -> bool:
        """Whether a model gets this tool only if its task names it, and never through a wildcard."""
        return self.kind == "media" or self.uses_change_log


def declare_object(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of an object with `properties` and no others, of which `required` must be present."""
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def declare_parameter(json_type: str | list[str], description: str, **keywords: Any) -> dict[str, Any]:
    """Return the schema of a parameter of `json_type`, with further JSON Schema `keywords`."""
    return {"type": json_type, "description": description, **keywords}


def declare_any(description: str) -> dict[str, Any]:
    """Return the schema of a parameter that accepts any value."""
    return {"description": description}


def declare_enum(choices: str, description: str, **keywords: Any) -> dict[str, Any]:
    """Return the schema of a string parameter that accepts the space-separated `choices`."""
    return declare_parameter("string", description, enum=choices.split(), **keywords)


def build_required_access(
    access: Literal["read", "write", "net"], value: object, argument: str, **flags: bool
) -> RequiredAccess:
    """Return the access to `value`, whose target is unknown unless `value` is a string."""
    return RequiredAccess(access, value if isinstance(value, str) else None, argument, **flags)


def return_false(args: Args) -> bool:
    return False


def validate_mode_arguments(
    args: Args, key: str, default: str, modes: Mapping[str, str], code: str = INVALID_ARGUMENT_CODE
) -> Iterable[ArgumentError]:
    """Validate the arguments that depend on the mode `args[key]`.

    Args:
        args: The call's arguments.
        key: The argument that selects the mode.
        default: The mode if `key` is absent.
        modes: The space-separated arguments of each mode. A `?` suffix marks an optional one.
        code: The code of the errors.
    """
    mode = args.get(key, default)
    if not isinstance(mode, str) or mode not in modes:
        return
    mode_arguments = modes[mode].split()
    for name in mode_arguments:
        if not name.endswith("?") and name not in args:
            yield ArgumentError(code, f"`{key}: {mode}` needs `{name}`", key if key in args else None)
    for name in args:
        if name not in mode_arguments and f"{name}?" not in mode_arguments:
            accepting_modes = [
                other_mode for other_mode, names in modes.items() if name in names.replace("?", "").split()
            ]
            if accepting_modes:
                yield ArgumentError(
                    code, f"`{name}` goes with `{key}: {' | '.join(accepting_modes)}`, not `{key}: {mode}`", name
                )
