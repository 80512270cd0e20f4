"""`nika completion`: a script that completes commands, flags, files, runs, templates and error codes."""

import argparse
from collections.abc import Iterator

from nika.cli.exit_status import ExitStatus
from nika.explanations import find_explanations
from nika.starters import EXAMPLES, TEMPLATES

# Bash expands completion candidates, so the pattern admits only the characters of a run ID.
# The pattern has backslashes and no quotes, because each shell's script puts this inside quotes of its own.
_LIST_RUNS_COMMAND = r"echo last; nika trace ls | grep -o \^\[0-9\]\[0-9a-fTZ.-\]\*"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "tcsh", "fish"])


def _iter_actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from _iter_actions(command)


def run(args: argparse.Namespace) -> int:
    import shtab

    parser = args.build_parser(with_arguments=True)
    completers = {
        "FILE": shtab.FILE,
        "PATH": shtab.FILE,
        "TRACE": shtab.cmd(_LIST_RUNS_COMMAND),
        "DIR": shtab.DIRECTORY,
    }
    codes = find_explanations("")
    assert isinstance(codes, list)
    choices = {
        "EXAMPLE": list(EXAMPLES),
        "TEMPLATE": sorted({*TEMPLATES, *EXAMPLES}),
        "CODE": [entry.name for entry in codes],
    }
    for action in _iter_actions(parser):
        if action.metavar in completers:
            vars(action)["complete"] = completers[str(action.metavar)]
        elif action.metavar in choices:
            action.choices = choices[str(action.metavar)]
    print(shtab.complete(parser, args.shell))
    return ExitStatus.OK
