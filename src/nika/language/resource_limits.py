"""`fence.resources`: the memory and the number of processes that a command may use, with all its descendants."""

import os
import re

from msgspec import Struct

DEFAULT_MAX_PROCESSES = 1024

_UNIT_BYTES = {
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
    "TiB": 2**40,
    "KB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
    "TB": 10**12,
}
SIZE_PATTERN = rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?({'|'.join(_UNIT_BYTES)})"


class ResourceLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A limit of None means the default: half of the machine's memory, and DEFAULT_MAX_PROCESSES."""

    memory: int | None = None  # in bytes
    processes: int | None = None

    def get_memory_bytes(self) -> int:
        """Return `memory`, or its default on this machine."""
        return self.memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

    def intersect(self, other: ResourceLimits) -> ResourceLimits:
        """Return the lower of each limit that `self` or `other` sets."""
        return ResourceLimits(
            memory=min(filter(None, (self.memory, other.memory)), default=None),
            processes=min(filter(None, (self.processes, other.processes)), default=None),
        )


DEFAULT_RESOURCE_LIMITS = ResourceLimits()


def parse_memory_size(text: str) -> int:
    """Return the bytes in `text`, which matches SIZE_PATTERN. Raises ValueError if the size is out of range."""
    number, unit = re.findall(SIZE_PATTERN, text)[0]
    size = int(float(number) * _UNIT_BYTES[unit])
    if not 2**20 <= size < 2**63:
        raise ValueError(f"`{text}` is out of range. Write a size of at least `1MiB`, such as `2GiB`")
    return size


def format_memory_size(size: int) -> str:
    """Return `size` bytes in MiB or GiB, as `fence.resources.memory` accepts it."""
    unit = "GiB" if size >= _UNIT_BYTES["GiB"] else "MiB"
    return f"{round(size / _UNIT_BYTES[unit], 1):g}{unit}"
