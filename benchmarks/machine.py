"""Describes the hardware and the software versions on which a benchmark ran."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import CACHE_DIRECTORY


def _capture_output(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


def describe_machine() -> str:
    """Return two sentences to print above a table of results."""
    cpu_model = re.search(r"Model name: *(.+)", _capture_output("lscpu"))
    core_count = len(os.sched_getaffinity(0))
    gibibytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    file_system = _capture_output("findmnt", "--noheadings", "--output", "FSTYPE", "--target", str(CACHE_DIRECTORY))
    commit = _capture_output("git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty")
    return (
        f"{cpu_model[1] if cpu_model else platform.machine()}, {core_count} cores, {gibibytes:.0f} GiB, "
        f"{file_system}; Linux {platform.release()}; load {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, nika-py {version('nika-py')} ({commit})."
    )
