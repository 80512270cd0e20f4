"""Profiles the `nika` commands of a benchmark with cProfile."""

import pstats
import subprocess
import sys

from benchmarks.harness import NIKA_EXECUTABLE, Harness
from benchmarks.tables import Benchmark

MAX_FUNCTIONS = 25


def print_profiles(harness: Harness, benchmark: Benchmark) -> None:
    """Print the most expensive functions of each `nika` case, by own time and by cumulative time."""
    nika_cases = {name: case for name, case in benchmark.cases.items() if case.argv[0] == NIKA_EXECUTABLE}
    with harness.create_templates(nika_cases) as templates:
        for name, case in nika_cases.items():
            with harness.copy_template(case, templates[name]) as directory:
                profile_path = str(directory.with_name("profile"))
                argv = [sys.executable, "-m", "cProfile", "-o", profile_path, *case.argv]
                subprocess.run(argv, cwd=directory, env=harness.environment, input=case.stdin, capture_output=True)
                print(f"\n### {benchmark.name}: {name}\n\n```")
                profile = pstats.Stats(profile_path).strip_dirs()
                profile.sort_stats("tottime").print_stats(MAX_FUNCTIONS)
                profile.sort_stats("cumulative").print_stats(r"^(?!<frozen|~|.*<module>)", MAX_FUNCTIONS)
                print("```")
