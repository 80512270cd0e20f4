import asyncio
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import pytest

from nika.errors import NikaError, UsageError
from nika.language.schemas import find_schema_error
from nika.language.values import Bytes
from nika.tools.functions import FunctionRegistry, tool

if TYPE_CHECKING:
    from sqlite3 import Connection


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Line:
    sku: str
    size: Size


@tool
def order(lines: list[Line], due: date, copies: Annotated[int, msgspec.Meta(ge=1)] = 1) -> Connection:
    """Place an order.

    Args:
        lines: What to send.
        copies: How many times.

    Returns:
        The order.
    """
    return {"first": lines[0], "weekday": due.weekday(), "due": due, "copies": (copies,), 7: {Path("a")}}


def call_function(function, **args):
    functions = FunctionRegistry({"app": [function]})
    return asyncio.run(functions.call_tool(functions.list_tools("app")[0].name, args))


def get_error(function, **args):
    with pytest.raises(NikaError) as caught:
        call_function(function, **args)
    return caught.value


def test_schema_comes_from_annotations_and_docstring():
    (definition,) = FunctionRegistry({"shop": [order]}).list_tools("shop")
    schema = definition.parameters
    assert (definition.name, definition.description) == ("mcp:shop/order", "Place an order.\n\nReturns: The order.")
    assert (schema["type"], sorted(schema["required"]), schema["additionalProperties"]) == (
        "object",
        ["due", "lines"],
        False,
    )
    assert schema["properties"]["copies"] == {
        "type": "integer",
        "minimum": 1,
        "default": 1,
        "description": "How many times.",
    }
    assert find_schema_error(schema) is None
    assert set(schema["$defs"]) == {"Line", "Size"}


def test_arguments_and_result_are_converted():
    line = {"sku": "a", "size": "large"}
    result = call_function(order, lines=[line], due="2026-05-22")
    assert result == {"first": line, "weekday": 4, "due": "2026-05-22", "copies": [1], "7": ["a"]}


@pytest.mark.parametrize(
    ("args", "argument_name"),
    [({"due": "soon"}, "due"), ({"copies": 0}, "copies"), ({"copies": "2"}, "copies"), ({"x": 1}, "x")],
)
def test_invalid_arguments_are_rejected_before_call(args, argument_name):
    error = get_error(order, **{"lines": [], "due": "2026-05-22", **args})
    assert error.code == "NIKA-INVOKE-002"
    assert argument_name in error.message.partition("It takes")[0]


def test_bytes_paths_and_every_kind_of_parameter():
    def mixed(a: bytes, b: int = 2, /, c: Path = Path("x"), *, _d: Literal["u", "v"] | None = "u"):
        return [a[::-1], b, c.suffix, _d]

    assert call_function(mixed, a=Bytes(b"\xff\x00"), c="f.txt", _d=None) == [Bytes(b"\x00\xff"), 2, ".txt", None]


def test_function_cannot_mutate_shared_value():
    def mutate(value: Any):
        value["list"].clear()

    shared = {"list": [1]}
    assert call_function(mutate, value=shared) is None
    assert shared == {"list": [1]}


def test_arguments_bound_by_partial_are_hidden():
    @tool(idempotent=True)
    def rows(database: Connection, table: str, *, user: str):
        return [database, table, user]

    bound = partial(rows, "db", user="me")
    assert call_function(bound, table="t") == ["db", "t", "me"]
    assert get_error(bound, table="t", user="admin").code == "NIKA-INVOKE-002"
    assert FunctionRegistry({"app": [bound]}).is_idempotent("mcp:app/rows")


def test_decorated_function_stays_callable():
    class Shop:
        @tool(idempotent=True)
        async def price(self, n: int):
            return n * 2

        def stock(self, n: int):
            return n

    shop = Shop()
    functions = FunctionRegistry({"app": [shop.price, tool(shop.stock, idempotent=True), order]})
    assert [functions.is_idempotent(f"mcp:app/{name}") for name in ("price", "stock", "order", "none")] == [
        True,
        True,
        False,
        False,
    ]
    assert asyncio.run(shop.price(2)) == call_function(shop.price, n=2) == call_function(tool(shop.stock), n=4) == 4


def test_async_function_behind_sync_decorator_is_awaited():
    async def inner(n: int):
        return n

    assert call_function(wraps(inner)(lambda **args: inner(**args)), n=3) == 3


def test_blocking_functions_run_concurrently_with_caller_context():
    barrier, user = threading.Barrier(40, timeout=20), ContextVar("user")

    def wait_at_barrier():
        barrier.wait()
        return user.get()

    async def main():
        user.set("me")
        functions = FunctionRegistry({"app": [wait_at_barrier]})
        return await asyncio.gather(*(functions.call_tool("mcp:app/wait_at_barrier", {}) for _ in range(40)))

    assert asyncio.run(main()) == ["me"] * 40


def test_timeout_does_not_wait_for_blocked_function():
    release = threading.Event()

    def block():
        release.wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(FunctionRegistry({"app": [block]}).call_tool("mcp:app/block", {}), 0.01))
    release.set()


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


@dataclass
class FailingArgument:
    def __post_init__(self):
        raise self.error


def test_stop_iteration_does_not_hang_the_call():
    def first():
        return next(iter(()))

    assert get_error(first).details["exception"] == "StopIteration"


@pytest.mark.parametrize(
    ("raised", "transient"),
    [
        *((error, False) for error in (KeyError("k"), SystemExit(2), asyncio.CancelledError(), UnprintableError())),
        (FileNotFoundError("\udcff"), False),
        (TimeoutError(), True),
    ],
)
@pytest.mark.parametrize("raise_location", ["plain", "awaited", "argument"])
def test_exception_becomes_typed_error(raised, transient, raise_location):
    def plain():
        raise raised

    async def awaited():
        raise raised

    def argument(value: FailingArgument): ...

    FailingArgument.error = raised
    error = (
        get_error(argument, value={})
        if raise_location == "argument"
        else get_error(plain if raise_location == "plain" else awaited)
    )
    assert error.message.encode()
    assert (error.code, error.transient, error.details["exception"]) == (
        "NIKA-MCP-002",
        transient,
        type(raised).__name__,
    )


@pytest.mark.parametrize(
    "value", [object(), float("nan"), "\ud800", {"\ud800": 1}], ids=["object", "nan", "surrogate", "key"]
)
def test_non_json_result_is_rejected(value):
    def return_value():
        return {"a": [value]}

    assert "not JSON" in get_error(return_value).message


def test_unknown_function_gets_suggestion():
    with pytest.raises(NikaError, match=r"INVOKE-001.*Did you mean `mcp:app/order`"):
        asyncio.run(FunctionRegistry({"app": [order]}).call_tool("mcp:app/ordr", {}))


def untyped(a): ...
def variadic(**options: int): ...
def opaque(lock: threading.Thread): ...
def unresolved(database: Connection): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("tools", "expected_message"),
    [
        ({"app": [untyped]}, "`a` needs a type annotation"),
        ({"app": [variadic]}, "name each one"),
        ({"app": [opaque]}, "cannot describe `Thread`"),
        ({"app": [unresolved]}, "'Connection' is not defined"),
        ({"app": [generator]}, "generator"),
        ({"app": [lambda: 1]}, "with a name"),
        ({"app": [order, order]}, "two functions"),
        ({"My App": [order]}, "lower-case"),
        ({"app": order}, "list of functions"),
        ([order], "list of functions"),
    ],
)
def test_unsupported_function_is_usage_error(tools, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        FunctionRegistry(tools)
