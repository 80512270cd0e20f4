"""Starts a process inside srt.

srt itself runs unconfined. So it gets nothing from the task: not its working directory, not its environment, and no
program that the permits can modify. The task's values reach the process through `launcher`.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec import structs

from nika.errors import NikaError
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.installations import find_installations
from nika.security.sandbox.interface import EgressRecord, LaunchSpec, SandboxPolicy, SandboxSupport, SpawnedProcess
from nika.security.sandbox.process_groups import ProcessGroups
from nika.security.sandbox.srt import bubblewrap, launcher
from nika.security.sandbox.srt.installation import SRT_VERSION, find_installation
from nika.security.sandbox.srt.path_rules import PathRules, build_path_rules
from nika.security.sandbox.srt.protected_files import quarantine_new_protected_files
from nika.security.sandbox.temporary_directory import create_temporary_directory

_IS_LINUX = sys.platform == "linux"
_NAMESPACE_PROXY_PORT = 3128  # on Linux, srt relays this port of the sandbox's own loopback to the proxy
_WRAPPER_COUNT = 13 if _IS_LINUX else 2  # srt, its shells and relays, bubblewrap, and the launcher
_MAX_QUOTED_OUTPUT = 500


class SrtBackend:
    """The SandboxBackend over srt. The constructor raises SandboxUnavailableError if a program is missing."""

    name = "srt"
    start_remedy = (
        "bubblewrap needs unprivileged user namespaces, which most containers deny. On Ubuntu 24.04 or later, run "
        "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
        if _IS_LINUX
        else "Seatbelt cannot start inside another sandbox; run the engine from a terminal."
    )

    def __init__(self) -> None:
        self._installation = find_installation()
        self._programs = self._installation.programs
        self.version = f"{SRT_VERSION} with {sorted(self._programs.values())}"

    def describe_support(self) -> SandboxSupport:
        mechanism = f"srt {SRT_VERSION} over {'bubblewrap' if _IS_LINUX else 'Seatbelt'}"
        sockets = "use Unix sockets" if _IS_LINUX else "listen on TCP ports"
        return SandboxSupport(
            mechanism,
            f"processes cannot {sockets}, and `fs.write` must name readable directories or existing files",
            "Landlock, on Linux 6.7 or later, has neither limit.",
        )

    @contextmanager
    def spawn(self, process: LaunchSpec, policy: SandboxPolicy) -> Iterator[SpawnedProcess]:
        """Start `process` under `policy`, as `SandboxBackend.spawn` specifies."""
        file_policy = FilesystemPolicy(process, policy)
        self._require_unwritable_installation(file_policy)
        file_policy.link_home_entries()
        with ExitStack() as stack:
            control_directory = Path(stack.enter_context(create_temporary_directory()))
            stack.enter_context(quarantine_new_protected_files(file_policy, control_directory))
            groups = stack.enter_context(closing(ProcessGroups()))
            status_file = control_directory / "status"
            status_file.touch()
            rules = build_path_rules(file_policy, self._list_runtime_paths(file_policy, control_directory))
            rules.writable.append(str(status_file))
            settings_file = control_directory / "settings.json"
            settings_file.write_text(json.dumps(self._build_settings(process, policy, rules, control_directory)))
            launcher_line = shlex.join([sys.executable, "-I", "-S", launcher.__file__, str(status_file)])
            wrapper = structs.replace(
                process,
                argv=("node", self._programs["srt"], "--settings", str(settings_file), "-c", launcher_line),
                executable=self._programs["node"],
                cwd=str(control_directory),  # srt would create placeholder files in a writable working directory
                env=self._build_environment(process, policy.proxy_port, control_directory),
            )
            child = wrapper.start_process()
            groups.add_group(child.pid, is_session_leader=True)
            yield SpawnedProcess(
                child=child,
                groups=groups,
                build_advice=partial(_build_advice, process.cwd, file_policy),
                require_started=partial(_require_started, status_file),
                wrapper_count=_WRAPPER_COUNT,
            )

    def _require_unwritable_installation(self, policy: FilesystemPolicy) -> None:
        for path in self._programs.values():
            if policy.allows_path("write", path):
                raise NikaError(
                    "NIKA-SEC-004",
                    f"`permits.fs.write` grants `{path}`, which the srt sandbox runs unconfined. "
                    "Narrow the permit, or install that program outside it.",
                )

    def _list_runtime_paths(self, policy: FilesystemPolicy, control_directory: Path) -> list[str]:
        """Return what srt's helpers and the launcher read inside the sandbox."""
        python_paths = find_installations(sys.executable, "", policy.root, policy.root, policy.home)
        helper_paths = (f"{self._installation.package_directory}/vendor", *self._programs.values())
        return [*python_paths, *helper_paths, os.path.realpath(launcher.__file__), str(control_directory)]

    def _build_settings(
        self, process: LaunchSpec, policy: SandboxPolicy, rules: PathRules, control_directory: Path
    ) -> dict[str, object]:
        network: dict[str, object] = {"allowedDomains": [], "deniedDomains": []}
        if policy.proxy_port is not None:
            network |= {"httpProxyPort": policy.proxy_port, "socksProxyPort": policy.proxy_port}
        settings: dict[str, object] = {"network": network}
        if _IS_LINUX:
            hidden, read_only = bubblewrap.list_denied_paths(rules), rules.read_only
            programs = _list_program_paths(process, policy)
            script = control_directory / "bwrap"
            script.write_text(
                bubblewrap.build_wrapper_script(
                    self._programs["bash"], self._programs["bwrap"], rules, process.cwd, programs
                )
            )
            script.chmod(0o700)
            settings |= {"bwrapPath": str(script), "socatPath": self._programs["socat"]}
        else:
            hidden, read_only = ["/", *rules.hidden], [*rules.read_only, "/private/tmp/claude"]
            network["allowUnixSockets"] = [policy.temporary_directory]
        paths = {
            "denyRead": hidden,
            "allowRead": [*rules.readable, policy.temporary_directory],
            "allowWrite": rules.writable,
            "denyWrite": read_only,
        }
        settings["filesystem"] = {key: [{"path": path, "literal": True} for path in paths[key]] for key in paths}
        return settings

    def _build_environment(
        self, process: LaunchSpec, proxy_port: int | None, control_directory: Path
    ) -> dict[str, str]:
        env = dict(process.env)
        if _IS_LINUX and proxy_port is not None:
            proxy_url = env["http_proxy"]
            relay_url = f"http://127.0.0.1:{_NAMESPACE_PROXY_PORT}"
            env |= {name: relay_url for name, value in env.items() if value == proxy_url}
        program_directories = dict.fromkeys(("/usr/bin", "/bin", *map(os.path.dirname, self._programs.values())))
        return {
            "PATH": os.pathsep.join(program_directories),
            "HOME": str(control_directory),
            "TMPDIR": str(control_directory),
            **launcher.encode_list("COMMAND", [process.cwd, process.executable, *process.argv]),
            **launcher.encode_list("ENV", [f"{name}={value}" for name, value in env.items()]),
        }


def _list_program_paths(process: LaunchSpec, policy: SandboxPolicy) -> list[str]:
    """Return the paths by which the process may start a program, before symbolic links are resolved."""
    paths = [sys.executable, launcher.__file__, process.executable, "/etc/resolv.conf"]
    for directory in (process.cwd, policy.file_guard.root):
        paths += (f"{directory}/{name}/bin/python" for name in (".venv", "venv"))
    for directory in filter(os.path.isabs, os.get_exec_path()):
        paths.append(directory)
        if not directory.startswith(("/usr/bin", "/usr/sbin", "/bin", "/sbin")) and os.access(directory, os.R_OK):
            paths += (str(entry) for entry in Path(directory).glob("*"))
    return paths


def _require_started(status_file: Path, output: bytes) -> None:
    status = status_file.read_bytes()
    if not status:
        detail = output[-_MAX_QUOTED_OUTPUT:].decode(errors="replace").strip()
        raise NikaError("NIKA-EXEC-002", f"srt could not start the sandbox: {detail}\nRun `nika doctor` to test it.")
    if status.isdigit() and (error_number := int(status[:3])):
        raise OSError(error_number, os.strerror(error_number))


def _build_advice(cwd: str, policy: FilesystemPolicy, output: str, egress: Sequence[EgressRecord]) -> str:
    from nika.security.sandbox.permit_suggestions import build_failure_advice
    from nika.security.sandbox.srt.denial_inference import infer_denials

    output, log = infer_denials(output, cwd)
    return build_failure_advice(output, cwd, policy, log, egress)
