"""`nika try`: runs a packaged example in a new temporary directory, which is kept for inspection and resumes."""

import argparse
import shlex
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import mkdtemp

from nika.catalog.formatting import format_suggestion
from nika.cli.exit_status import ExitStatus
from nika.cli.new import format_listing
from nika.cli.run_flags import add_run_flags, parse_run_flags
from nika.cli.run_session import RunSession
from nika.errors import NikaError, UsageError
from nika.starters import EXAMPLES, TEMPLATES, apply_sample, copy_starter, load_starter

_MOCK_NOTE = "A mock stands in for the model, so its answers are placeholders. For real ones, add `--model`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("example", nargs="?", metavar="EXAMPLE", help=f"one of: {', '.join(EXAMPLES)}; omit to list")
    add_run_flags(parser)


def run(args: argparse.Namespace) -> int:
    name = args.example
    if name is None:
        print(f"Examples, which need no key and no server:\n{format_listing(EXAMPLES)}\n\nRun one: nika try EXAMPLE")
        return ExitStatus.OK
    if name not in EXAMPLES:
        advice = format_suggestion(name, EXAMPLES) or f" Choose from: {', '.join(EXAMPLES)}."
        advice = f" It is a template: `nika new --from {name}`." if name in TEMPLATES else advice
        raise UsageError("NIKA-USAGE-001", f"there is no example `{name}`.{advice}")
    options = parse_run_flags(args)
    if config := options.get("config"):
        options["config"] = Path(config).absolute()
    directory, file = Path(mkdtemp(prefix=f"nika-{name}-")), f"{name}.nika"
    try:
        starter, sample = apply_sample(load_starter(name))
        copied_paths = copy_starter(starter, directory / file)
        print(f"{name}: {starter.summary}", file=sys.stderr)
        if not options.get("model") and "\nmodel: mock/" in starter.workflow_text:
            print(_MOCK_NOTE, file=sys.stderr)
        if sample and not options.get("model"):
            print(sample.note, file=sys.stderr)
            options["model"] = sample.model
            options["variables"] = sample.model_inputs | dict(options.get("variables", {}))
        with _serve_example(name) as inputs:
            options["variables"] = inputs | dict(options.get("variables", {}))
            status = RunSession({**options, "cwd": str(directory)}, as_json=args.json).run_workflow(file)
    except NikaError:  # nothing ran
        shutil.rmtree(directory)
        raise
    files = [
        path for path in sorted(directory.rglob("*")) if path.is_file() and directory / ".nika" not in path.parents
    ]
    lines = [f"Wrote: {path}" for path in files if path not in copied_paths]
    lines += [
        f"Its files, and where to go on: cd {shlex.quote(str(directory))}",
        f"A copy to keep: nika new {name}/ --from {name}",
    ]
    print("", *lines, sep="\n", file=sys.stderr)
    return status


def _serve_example(name: str) -> AbstractContextManager[dict[str, str]]:
    """Return a context in which the services that the example `name` calls exist. It yields their inputs."""
    if name != "poll-api":
        return nullcontext({})
    from nika.cli.sample_api import serve_sample_api

    return serve_sample_api()
