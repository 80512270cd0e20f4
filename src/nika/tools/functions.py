"""Python functions as tools: `tools={"app": [function]}` provides `mcp:app/function`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial, update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast, overload

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError, UsageError

if TYPE_CHECKING:
    from asyncio import Task

    from nika.models.messages import ToolDefinition
    from nika.tools.signatures import FunctionSignature


_IDEMPOTENT_ATTRIBUTE = "__nika_idempotent__"


@overload
def tool[F: Callable[..., Any]](function: F, /, *, idempotent: bool = False) -> F: ...
@overload
def tool[F: Callable[..., Any]](*, idempotent: bool = False) -> Callable[[F], F]: ...
def tool[F: Callable[..., Any]](function: F | None = None, /, *, idempotent: bool = False) -> F | Callable[[F], F]:
    """Mark a function as a tool; it stays an ordinary function.

    `idempotent=True` declares that a call interrupted by a crash is safe to repeat.
    """

    def mark_function(function: F) -> F:
        # A bound method does not accept new attributes.
        marked = (
            function if isinstance(function, FunctionType | partial) else update_wrapper(partial(function), function)
        )
        setattr(marked, _IDEMPOTENT_ATTRIBUTE, idempotent)
        return cast("F", marked)

    return mark_function if function is None else mark_function(function)


class FunctionRegistry:
    """The Python functions that one run can call as tools.

    Raises:
        UsageError: A function has no JSON schema, or a name is invalid or duplicated.
    """

    def __init__(self, tools: Mapping[str, Sequence[Callable[..., Any]]]) -> None:
        if not isinstance(tools, Mapping) or not all(isinstance(functions, Sequence) for functions in tools.values()):
            raise UsageError("NIKA-USAGE-001", '`tools` must map a name to a list of functions: {"app": [function]}.')
        self._servers = {server: _build_signatures(server, functions) for server, functions in tools.items()}
        self.servers = frozenset(self._servers)

    def list_tools(self, server: str) -> list[ToolDefinition]:
        """Return the definitions of the functions in the group `server`."""
        return [signature.definition for signature in self._servers[server].values()]

    def is_idempotent(self, name: str) -> bool:
        """Return whether the tool `name` was declared with `idempotent=True`."""
        signature = self._get_server_signatures(name).get(name)
        if signature is None:
            return False
        return bool(
            getattr(
                signature.function,
                _IDEMPOTENT_ATTRIBUTE,
                getattr(signature.wrapped_function, _IDEMPOTENT_ATTRIBUTE, False),
            )
        )

    async def call_tool(self, name: str, args: dict[str, Any]) -> Any:
        """Call the tool `name` and return its result as a workflow value. A synchronous function runs in a thread.

        Raises:
            NikaError: `name` is unknown, `args` do not match the schema, or the function raised an exception.
        """
        import asyncio
        from inspect import isawaitable, iscoroutinefunction

        signatures = self._get_server_signatures(name)
        if name not in signatures:
            raise NikaError(
                "NIKA-INVOKE-001", f"no function is registered as `{name}`.{format_suggestion(name, signatures)}"
            )
        signature = signatures[name]
        with _convert_errors(name):
            call = signature.bind_arguments(args)  # runs the constructors of user-defined types
        result = call() if iscoroutinefunction(signature.function) else await _call_in_thread(name, call)
        with _convert_errors(name, asyncio.current_task()):
            return signature.convert_result(await result if isawaitable(result) else result)

    def _get_server_signatures(self, name: str) -> dict[str, FunctionSignature]:
        return self._servers.get(name.removeprefix("mcp:").partition("/")[0], {})


def _build_signatures(server: str, functions: Sequence[Callable[..., Any]]) -> dict[str, FunctionSignature]:
    from nika.tools.signatures import FunctionSignature

    if not isinstance(server, str) or not re.fullmatch(r"[a-z][a-z0-9-]*", server):
        raise UsageError(
            "NIKA-USAGE-001", f"`{server}` cannot name a group of tools. Use lower-case letters, digits and hyphens."
        )
    signatures: dict[str, FunctionSignature] = {}
    for function in functions:
        signature = FunctionSignature(server, function)
        if signatures.setdefault(signature.definition.name, signature) is not signature:
            raise UsageError("NIKA-USAGE-001", f"two functions have the tool name `{signature.definition.name}`.")
    return signatures


async def _call_in_thread(name: str, call: Callable[[], Any]) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    def call_with_error_conversion() -> Any:
        with _convert_errors(name):
            return call()

    # The loop's default executor is small, also serves DNS lookups, and is joined when the loop closes.
    executor = ThreadPoolExecutor(1, thread_name_prefix=name)
    try:
        return await asyncio.get_running_loop().run_in_executor(
            executor, copy_context().run, call_with_error_conversion
        )
    finally:
        executor.shutdown(wait=False)


@contextmanager
def _convert_errors(name: str, task: Task[Any] | None = None) -> Iterator[None]:
    """Convert any exception of the tool `name` to NikaError, even CancelledError unless `task` is cancelled."""
    from asyncio import CancelledError

    try:
        yield
    except KeyboardInterrupt, GeneratorExit:
        raise
    except BaseException as error:
        if isinstance(error, CancelledError) and task and task.cancelling():
            raise
        raise _build_tool_error(name, error) from error


def _build_tool_error(name: str, error: BaseException) -> NikaError:
    from traceback import extract_tb

    if isinstance(error, NikaError):
        return NikaError.from_record(error.to_record())
    type_name, frame = type(error).__name__, extract_tb(error.__traceback__)[-1]
    text = ""
    with suppress(Exception):  # `__str__` is user code too
        text = str(error).encode(errors="backslashreplace").decode()
    return NikaError(
        "NIKA-MCP-002",
        f"`{name}` raised {type_name}" + (f": {text}" if text else ""),
        transient=isinstance(error, ConnectionError | TimeoutError),
        details={"exception": type_name, "raised_at": f"{frame.filename}:{frame.lineno}"},
    )
