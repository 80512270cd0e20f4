"""Finds `srt` and the programs that it needs."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nika.security.sandbox.interface import SandboxUnavailableError

# Its makers call it a preview, and the settings rely on the order in which this version mounts paths.
SRT_VERSION = "0.0.84"
INSTALL_COMMAND = f"npm install --global @anthropic-ai/sandbox-runtime@{SRT_VERSION}"
_LINUX_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat", "rg": "ripgrep", "bash": "bash"}


class SrtInstallation(NamedTuple):
    """The real paths of the package, and of each program that runs outside the sandbox."""

    package_directory: str
    programs: dict[str, str]  # by name


def find_installation() -> SrtInstallation:
    """Return the installation on the engine's PATH. Raises SandboxUnavailableError, with the install commands."""
    packages = _LINUX_PACKAGES if sys.platform == "linux" else {}
    search_path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    paths = {name: shutil.which(name, path=search_path) for name in ("srt", "node", *packages)}
    programs = {name: os.path.realpath(path) for name, path in paths.items() if path}
    if missing_names := [name for name in paths if name not in programs]:
        steps = ["Install Node.js."] if "node" in missing_names else []
        if "srt" in missing_names:
            steps.append(f"Run `{INSTALL_COMMAND}`.")
        if missing_packages := [packages[name] for name in missing_names if name in packages]:
            steps.append(f"Run `sudo apt-get install {' '.join(missing_packages)}`, or your system's equivalent.")
        raise SandboxUnavailableError(
            f"PATH has no {', '.join(f'`{name}`' for name in missing_names)}", " ".join(steps)
        )
    package_directory = Path(programs["srt"]).parent.parent
    if (version := _read_version(package_directory)) != SRT_VERSION:
        found = f"version {version}" if version else "another program"
        cause = f"`{paths['srt']}` is {found}, and the engine needs sandbox-runtime {SRT_VERSION}"
        raise SandboxUnavailableError(cause, f"Run `{INSTALL_COMMAND}`.")
    return SrtInstallation(str(package_directory), programs)


def _read_version(package_directory: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((package_directory / "package.json").read_bytes())["version"])
    return None
