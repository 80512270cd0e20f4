"""The virtual environments in which other projects are measured."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CACHE_DIRECTORY

SCRIPTS_DIRECTORY = Path(__file__).parent / "peers"


class PeerEnvironment(NamedTuple):
    """The environment `name`, with the pinned versions in `peers/REQUIREMENTS_FILE`."""

    name: str
    requirements_file: str

    @property
    def python(self) -> Path:
        return CACHE_DIRECTORY / f"{self.name}-{sys.implementation.cache_tag}" / "bin" / "python"

    def get_version(self, package: str) -> str:
        lines = (SCRIPTS_DIRECTORY / self.requirements_file).read_text().splitlines()
        return dict(line.split()[0].split("==") for line in lines)[package]

    def install_packages(self) -> None:
        """Install the pinned versions, on the interpreter that runs this engine."""
        if not self.python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, self.python.parents[1]], check=True)
        requirements_path = SCRIPTS_DIRECTORY / self.requirements_file
        argv = ["uv", "pip", "sync", "--quiet", "--compile-bytecode", "-p", self.python, requirements_path]
        subprocess.run(argv, check=True)
