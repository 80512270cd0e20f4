"""The packaged templates and examples that `nika new` and `nika try` copy.

Each is a directory with a `workflow.nika`, whose first line is a summary, and the other files that it needs. One
that works on the user's own project has a `sample.toml`, which describes a project for `nika try` to run it on.
"""

import os
import re
import unicodedata
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.formatting import format_suggestion
from nika.errors import UsageError

TEMPLATES = (
    "chain",
    "fan-out",
    "agent-loop",
    "human-gated",
    "fix-until-green",
    "triage",
    "extract-documents",
    "answer-from-documents",
    "webhook-triage",
    "poll-api",
    "judge",
    "triage-eval",
)
EXAMPLES = (
    "hello",
    "fix-until-green",
    "triage",
    "extract-documents",
    "answer-from-documents",
    "approval",
    "watchdog",
    "webhook-triage",
    "poll-api",
)

_PACKAGE_DIRECTORY = Path(__file__).parent
_WORKFLOW_FILE = "workflow.nika"
_SAMPLE_FILE = "sample.toml"
_CALLED_STARTERS = {"triage-eval": "triage"}  # each is copied beside the starter that calls it
_RESERVED_NAMES = ("null", "true", "false", "v1")  # these have another meaning after `nika:`


class Sample(Struct, frozen=True):
    """A project on which to try a template.

    Attributes:
        model: Stands in for a real model, unless the user names one.
        model_inputs: The inputs that only the stand-in gets.
        note: Tells the user about the stand-in.
        replacements: The edits that adapt the workflow's text to the project.
        files: By relative path.
    """

    model: str
    model_inputs: dict[str, str]
    note: str
    replacements: dict[str, str]
    files: dict[str, str]


class Starter(Struct, frozen=True):
    """A template or an example."""

    name: str
    summary: str
    workflow_text: str
    support_files: dict[str, bytes]  # by path, relative to the workflow's directory
    sample_toml: bytes | None = None


def load_starter(name: str) -> Starter:
    """Read the template or example `name`, or raise UsageError if there is none."""
    valid_names = dict.fromkeys(TEMPLATES + EXAMPLES)
    if name not in valid_names:
        advice = format_suggestion(name, valid_names) or f" Choose from: {', '.join(valid_names)}."
        raise UsageError("NIKA-USAGE-001", f"there is no template or example `{name}`.{advice}")
    directory = _PACKAGE_DIRECTORY / ("examples" if name in EXAMPLES else "templates") / name
    paths = filter(Path.is_file, sorted(directory.rglob("*")))
    files = {str(path.relative_to(directory)): path.read_bytes() for path in paths}
    source = files.pop(_WORKFLOW_FILE).decode()
    if called_name := _CALLED_STARTERS.get(name):
        called = load_starter(called_name)
        files |= {f"{called_name}.nika": called.workflow_text.encode(), **called.support_files}
    sample_toml = files.pop(_SAMPLE_FILE, None)
    return Starter(name, source.partition("\n")[0].removeprefix("# "), source, files, sample_toml)


def apply_sample(starter: Starter) -> tuple[Starter, Sample | None]:
    """Return `starter` adapted to its sample project and with that project's files, and the sample if it has one."""
    if starter.sample_toml is None:
        return starter, None
    from msgspec import toml

    sample, text = toml.decode(starter.sample_toml, type=Sample), starter.workflow_text
    for old, new in sample.replacements.items():
        text = text.replace(old, new)
    files = starter.support_files | {name: content.encode() for name, content in sample.files.items()}
    return replace(starter, workflow_text=text, support_files=files), sample


def copy_starter(source: Starter, path: str | os.PathLike[str]) -> list[Path]:
    """Write the workflow to `path`, named after that file, with its support files beside it. Return their paths.

    Raises:
        UsageError: A file already exists or cannot be written. Nothing is left behind.
    """
    workflow_path = Path(path)
    workflow_name = _derive_workflow_name(workflow_path) or source.name
    text = re.sub(r"(?m)^nika: .*$", f"nika: {workflow_name}", source.workflow_text, count=1)
    files = {workflow_path: text.replace(f"/state/{source.name}/", f"/state/{workflow_name}/").encode()}
    for name, data in source.support_files.items():
        if (support_path := workflow_path.parent / name) in files:
            message = f"`{source.name}` brings its own {workflow_path.name}. Choose another name."
            raise UsageError("NIKA-USAGE-001", message)
        files[support_path] = data
    if existing_paths := [str(file_path) for file_path in files if os.path.lexists(file_path)]:
        advice = "Give a path in another directory" if source.support_files else "Give another path"
        message = f"this would overwrite {', '.join(existing_paths)}, so nothing was written. {advice}."
        raise UsageError("NIKA-USAGE-001", message)
    try:
        with ExitStack() as rollback:
            for file_path, data in files.items():
                _create_file(file_path, data, rollback)
            rollback.pop_all()
    except OSError as error:
        message = f"cannot write {file_path}: {error.strerror}. Nothing was written."
        raise UsageError("NIKA-USAGE-002", message) from None
    return list(files)


def _create_file(path: Path, data: bytes, rollback: ExitStack) -> None:
    for directory in reversed(path.parents):
        if not directory.exists():
            directory.mkdir()
            rollback.callback(directory.rmdir)
    with path.open("xb") as file:
        rollback.callback(path.unlink)
        file.write(data)


def _derive_workflow_name(path: Path) -> str:
    """Return the file's stem in kebab-case, or an empty string if that is not a valid workflow name."""
    stem = re.sub(r"(\.nika)?(\.ya?ml)?$", "", path.name.lower())
    ascii_stem = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "-", ascii_stem).lstrip("-0123456789").rstrip("-")
    return "" if name in _RESERVED_NAMES else name
