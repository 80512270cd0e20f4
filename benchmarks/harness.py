"""Measures a command: in a new directory, with a minimal environment, against the loopback server."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec

from nika.catalog.providers import PROVIDERS

PROGRAMS_DIRECTORY = Path(__file__).parent / "programs"
NIKA_EXECUTABLE = str(Path(sys.executable).with_name("nika"))
# Not the temporary directory, which is often in memory, where fsync costs nothing.
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nika-benchmarks"

type Setup = Callable[[Path], object]  # fills a project directory


class VerificationError(Exception):
    """A run gave a wrong result, so its measurement must not count."""


def verify_equal(description: str, actual: object, expected: object) -> None:
    """Raise VerificationError, naming `description`, unless `actual` equals `expected`."""
    if actual != expected:
        raise VerificationError(f"{description}: expected {expected!r:.200}, found {actual!r:.200}")


class CommandResult(NamedTuple):
    """The project directory and the standard output of a finished command."""

    directory: Path
    stdout: bytes

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.stdout)


@dataclass(frozen=True)
class Case:
    """One command to measure.

    Attributes:
        argv: The command.
        verify: Raises VerificationError if the result is wrong.
        setup: Fills the project directory once, untimed. Each run gets a new copy of that directory.
        expected_requests: The number that the loopback server must receive; None if it is not checked.
        stdin: The command's standard input.
        background: A context that is active during each run, for a command that needs another process.
        get_inner_seconds: The duration of one part of the run, as the process itself measured it.
    """

    argv: Sequence[str]
    verify: Callable[[CommandResult], object]
    setup: Setup = lambda directory: None
    expected_requests: int | None = 0
    stdin: bytes = b""
    background: Callable[[Path], AbstractContextManager[object]] = nullcontext
    get_inner_seconds: Callable[[CommandResult], float] = lambda result: 0.0


class Sample(NamedTuple):
    """The measurements of one run, or the aggregate of several."""

    seconds: float
    cpu_seconds: float
    peak_mebibytes: float
    trace_bytes: float
    inner_seconds: float
    request_count: float


class Harness:
    """Runs cases under `scratch_directory`, with every provider directed to the loopback server on `port`."""

    def __init__(self, scratch_directory: Path, port: int) -> None:
        self.scratch_directory = scratch_directory
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(Path.home()),
            "LANG": "C.UTF-8",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "for-the-loopback-model",
            "OLLAMA_HOST": self.url,
            "LANGSMITH_TRACING": "false",
            **{f"NIKA_{name.upper()}_BASE_URL": f"{self.url}/v1/chat/completions" for name in PROVIDERS},
        }

    def run_untimed(self, directory: Path, *argv: str, expected_status: int = 0) -> None:
        """Run `argv` in `directory`, and verify its exit status."""
        process = subprocess.run(
            argv, cwd=directory, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        _verify_exit_status(process.returncode, expected_status, process.stdout, process.stderr)

    def measure_cases(self, cases: Mapping[str, Case], repeat_count: int) -> dict[str, Sample]:
        """Run the cases in alternation, after one warm-up round. Times are medians, and memory is the maximum."""
        samples_by_case: dict[str, list[Sample]] = {name: [] for name in cases}
        with self.create_templates(cases) as templates:
            for _ in range(1 + repeat_count):
                for name, case in cases.items():
                    try:
                        samples_by_case[name].append(self._measure_once(case, templates[name]))
                    except VerificationError as error:
                        raise VerificationError(f"{name}: {error}") from None
        return {name: _aggregate_samples(samples[1:]) for name, samples in samples_by_case.items()}

    @contextmanager
    def create_templates(self, cases: Mapping[str, Case]) -> Iterator[dict[str, Path]]:
        """Yield the project directory of each case, by name. Cases with the same `setup` share one."""
        with TemporaryDirectory(dir=self.scratch_directory) as parent:
            directories: dict[Setup, Path] = {}
            for case in cases.values():
                if case.setup not in directories:
                    directory = directories[case.setup] = Path(parent, str(len(directories)))
                    directory.mkdir()
                    case.setup(directory)
            yield {name: directories[case.setup] for name, case in cases.items()}

    @contextmanager
    def copy_template(self, case: Case, template: Path) -> Iterator[Path]:
        """Yield a copy of `template`. Its parent directory is private too, and holds the run's output files."""
        with TemporaryDirectory(dir=self.scratch_directory) as parent:
            directory = shutil.copytree(template, Path(parent, "project"))
            with case.background(directory):
                yield directory

    def _measure_once(self, case: Case, template: Path) -> Sample:
        with self.copy_template(case, template) as directory:
            stdout_path, stderr_path, report_path = map(directory.with_name, ("stdout", "stderr", "report"))
            initial_trace_bytes = _get_directory_size(directory / ".nika")
            self._take_request_count()
            os.sync()  # otherwise the run's first fsync would also flush the copy
            argv = [sys.executable, "-I", "-S", PROGRAMS_DIRECTORY / "measure_process.py", report_path, *case.argv]
            with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
                subprocess.run(
                    argv,
                    cwd=directory,
                    env=self.environment,
                    check=True,
                    input=case.stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            exit_status, seconds, cpu_seconds, peak_kibibytes = map(float, report_path.read_text().split())
            result = CommandResult(directory, stdout_path.read_bytes())
            _verify_exit_status(int(exit_status), 0, result.stdout, stderr_path.read_bytes())
            request_count = self._take_request_count()
            if case.expected_requests is not None:
                verify_equal("requests served", request_count, case.expected_requests)
            case.verify(result)
            trace_bytes = _get_directory_size(directory / ".nika") - initial_trace_bytes
            inner_seconds = case.get_inner_seconds(result)
            return Sample(seconds, cpu_seconds, peak_kibibytes / 1024, trace_bytes, inner_seconds, request_count)

    def _take_request_count(self) -> int:
        """Return the loopback server's request count, and reset it."""
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/request-count")
        request_count = int(connection.getresponse().read())
        connection.close()
        return request_count


def _aggregate_samples(samples: list[Sample]) -> Sample:
    return Sample(
        seconds=median(sample.seconds for sample in samples),
        cpu_seconds=median(sample.cpu_seconds for sample in samples),
        peak_mebibytes=max(sample.peak_mebibytes for sample in samples),
        trace_bytes=median(sample.trace_bytes for sample in samples),
        inner_seconds=median(sample.inner_seconds for sample in samples),
        request_count=median(sample.request_count for sample in samples),
    )


def _get_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def _verify_exit_status(actual: int, expected: int, stdout: bytes, stderr: bytes) -> None:
    verify_equal(f"exit status after {(stderr or stdout)[-600:].decode(errors='replace')!r}", actual, expected)


@contextmanager
def open_harness() -> Iterator[Harness]:
    """Start the loopback server, and yield a harness with a new scratch directory."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    argv = [sys.executable, PROGRAMS_DIRECTORY / "loopback_server.py"]
    with (
        TemporaryDirectory(dir=CACHE_DIRECTORY) as scratch_directory,
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        yield Harness(Path(scratch_directory), int(server.stdout.readline()))
