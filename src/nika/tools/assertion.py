"""nika:assert."""

from typing import Any

from nika.errors import NikaError
from nika.language.templates import format_as_text
from nika.tools.context import ToolContext


async def assert_condition(args: dict[str, Any], context: ToolContext) -> bool:
    """Return true, or raise NIKA-BUILTIN-ASSERT-001 with `message` unless `condition` is true."""
    if args["condition"] is not True:
        raise NikaError("NIKA-BUILTIN-ASSERT-001", format_as_text(args.get("message", "the condition is false")))
    return True
