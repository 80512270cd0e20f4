"""nika:uuid (RFC 9562)."""

import os
import time
from random import Random
from typing import Any

from nika.tools.context import ToolContext


async def generate_uuid(args: dict[str, Any], context: ToolContext) -> str:
    """Return a UUID of the requested `version`, using the run's seed and virtual clock if it has them."""
    seed, version = context.effect.seed, int(args.get("version", "v7")[1])
    octets = bytearray(os.urandom(16) if seed is None else Random(str(seed)).randbytes(16))
    if version == 7:  # sub-millisecond bits keep consecutive UUIDs in order
        now_ns = context.effect.now_ns
        milliseconds, nanoseconds = divmod(time.time_ns() if now_ns is None else now_ns, 1_000_000)
        octets[:8] = (milliseconds << 16 | nanoseconds * 4096 // 1_000_000).to_bytes(8)
    octets[6] = version << 4 | octets[6] & 0x0F
    octets[8] = 0x80 | octets[8] & 0x3F
    text = octets.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
