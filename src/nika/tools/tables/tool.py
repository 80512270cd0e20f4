"""nika:read_table and nika:write_table."""

import asyncio
from typing import Any

import msgspec

from nika.catalog.tools.tables import get_suffix
from nika.errors import NikaError
from nika.language.values import Bytes
from nika.tools.context import ToolContext
from nika.tools.files.content import read_bytes, write_file
from nika.tools.tables.reader import Records, TableOptions, read_table
from nika.tools.tables.rows import TableError
from nika.tools.tables.writer import format_table


async def read_table_file(args: dict[str, Any], context: ToolContext) -> Records:
    """Return one dict for each row of the file `path`."""
    options = msgspec.convert(args, TableOptions, strict=False)
    return await read_table(await read_bytes(args["path"], context), args["path"], options)


async def write_table_file(args: dict[str, Any], context: ToolContext) -> str:
    """Atomically write `rows` to `path`, in the format that its suffix names, and return `path`."""
    path: str = args["path"]
    try:
        data = await asyncio.to_thread(format_table, args["rows"], args.get("columns"), get_suffix(path))
    except TableError as error:
        raise NikaError("NIKA-BUILTIN-WRITE_TABLE-001", f"cannot write `{path}`: {error}") from None
    return await write_file({"path": path, "content": Bytes(data)}, context)
