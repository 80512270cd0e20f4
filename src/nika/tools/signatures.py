"""Maps a Python function to JSON: its parameter schema, its arguments and its result."""

import inspect
import math
import re
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, get_type_hints

import docstring_parser
import msgspec

from nika.errors import NikaError, UsageError
from nika.language.values import Bytes
from nika.models.messages import ToolDefinition


class FunctionSignature:
    """A Python function with its tool definition.

    Raises:
        UsageError: A parameter has no annotation, or a type that JSON Schema cannot describe.
    """

    def __init__(self, server: str, function: Callable[..., Any]) -> None:
        self.function = function
        self.wrapped_function: Any = function.func if isinstance(function, partial) else function
        name = getattr(function, "__name__", None) or getattr(self.wrapped_function, "__name__", "")
        try:
            if not callable(function) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                raise TypeError("it is not a function with a name made of ASCII letters, digits and underscores")
            self._parameters = self._get_unbound_parameters()
            fields = [self._build_field(parameter) for parameter in self._parameters]
            self._arguments_type = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)
            self.definition = self._build_definition(f"mcp:{server}/{name}")
        except (TypeError, ValueError, NameError, AttributeError) as error:
            raise UsageError("NIKA-USAGE-001", f"`{name or function}` cannot be a tool: {error}.") from None

    def bind_arguments(self, args: dict[str, Any]) -> Callable[[], Any]:
        """Convert `args` to the parameter types, and return the bound call. Raises NIKA-INVOKE-002."""
        try:
            arguments = msgspec.convert(_to_python_value(args), self._arguments_type, dec_hook=_decode_custom_type)
        except msgspec.ValidationError as error:
            parameter_names = ", ".join(f"`{parameter.name}`" for parameter in self._parameters) or "no arguments"
            raise NikaError(
                "NIKA-INVOKE-002", f"`{self.definition.name}`: {error}. It takes {parameter_names}."
            ) from None
        values = {name: getattr(arguments, name) for name in args}
        positional_values = [
            values.pop(parameter.name, parameter.default)
            for parameter in self._parameters
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return partial(self.function, *positional_values, **values)

    def convert_result(self, value: Any) -> Any:
        """Convert the function's return value to a workflow value. Raises NIKA-MCP-002 if it is not JSON."""
        try:
            return _to_workflow_value(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise NikaError(
                "NIKA-MCP-002", f"`{self.definition.name}` ran, but its result is not JSON: {error}."
            ) from None

    def _get_unbound_parameters(self) -> list[inspect.Parameter]:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError("it is a generator; return a list instead")
        # A caller must not override an argument bound by `partial`, such as a connection or the current user.
        bound_keywords = self.function.keywords if isinstance(self.function, partial) else {}
        # The return type, or that of a bound parameter, may be imported only for a type checker.
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        return [parameter for parameter in signature.parameters.values() if parameter.name not in bound_keywords]

    def _build_field(self, parameter: inspect.Parameter) -> Any:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"`{parameter}` takes any arguments; name each one")
        if parameter.annotation is parameter.empty:
            raise TypeError(f"its parameter `{name}` needs a type annotation")
        # Resolved one at a time, since the other annotations may name types imported only for a type checker.
        annotated_stub = SimpleNamespace(__annotations__={name: parameter.annotation})
        scope = getattr(inspect.unwrap(self.wrapped_function), "__globals__", {})
        annotation = get_type_hints(annotated_stub, scope, include_extras=True)[name]
        # The function applies its own default, so this one only marks the argument as optional.
        return (name, annotation) if parameter.default is parameter.empty else (name, annotation, None)

    def _build_definition(self, name: str) -> ToolDefinition:
        (root,), definitions = msgspec.json.schema_components([self._arguments_type], schema_hook=_build_custom_schema)
        schema = definitions.pop(root["$ref"].rpartition("/")[2])
        del schema["title"]
        docstring = docstring_parser.parse(inspect.getdoc(self.wrapped_function) or "")
        descriptions = {entry.arg_name: entry.description for entry in docstring.params}
        for parameter in self._parameters:
            property_schema = schema["properties"][parameter.name]
            if descriptions.get(parameter.name):
                property_schema.setdefault("description", descriptions[parameter.name])
            if parameter.default is not parameter.empty:
                del property_schema["default"]
                with suppress(TypeError):
                    property_schema["default"] = msgspec.json.decode(msgspec.json.encode(parameter.default))
        returns = (
            f"Returns: {docstring.returns.description}" if docstring.returns and docstring.returns.description else ""
        )
        description = "\n\n".join(filter(None, [(docstring.description or "").strip(), returns]))
        return ToolDefinition(name, description, {**schema, "$defs": definitions} if definitions else schema)


def _build_custom_schema(annotation: type) -> dict[str, Any]:
    if annotation is object:
        return {}
    if isinstance(annotation, type) and issubclass(annotation, PurePath):
        return {"type": "string"}
    raise TypeError(
        f"JSON cannot describe `{getattr(annotation, '__name__', annotation)}`; "
        "use plain types, a dataclass or a TypedDict, or bind that argument with functools.partial"
    )


def _decode_custom_type(annotation: Any, value: Any) -> Any:
    return value if annotation is object else annotation(value)


def _to_python_value(value: Any) -> Any:
    """Return a deep copy with `Bytes` unwrapped, since a function may mutate a value that other tasks read."""
    if isinstance(value, dict):
        return {key: _to_python_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_python_value(item) for item in value]
    return value.data if isinstance(value, Bytes) else value


def _to_workflow_value(value: Any) -> Any:
    return _normalize_builtins(
        msgspec.to_builtins(value, builtin_types=(bytes, bytearray), str_keys=True, enc_hook=_encode_custom_type)
    )


def _encode_custom_type(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Bytes):
        return value.data
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    raise TypeError(f"it contains a {type(value).__name__}")


def _normalize_builtins(value: Any) -> Any:
    if isinstance(value, dict):
        return {_normalize_builtins(key): _normalize_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalize_builtins(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return Bytes(bytes(value))
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"it contains the number {value}; return None instead")
    if isinstance(value, str) and not value.isascii():
        value.encode()  # a lone surrogate could not be written to the trace
    return value
