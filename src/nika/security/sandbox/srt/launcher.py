"""Runs inside srt: `launcher.py STATUS_FILE` starts the program that the NIKA_LAUNCH_* variables describe.

srt runs a line of shell, adds to the environment, and reports some signals as success. This program gives the process
its exact arguments and environment instead, and exits with 128 + N after signal N. It writes 0 to STATUS_FILE once the
process has started, or the `errno` of the failure. It imports nothing from the engine.
"""

import os
import signal
import sys
from itertools import count, takewhile

VARIABLE_PREFIX = "NIKA_LAUNCH_"


def encode_list(name: str, values: list[str]) -> dict[str, str]:
    """Return one variable for each value, because the kernel limits the size of each. No other user can read them."""
    return {f"{VARIABLE_PREFIX}{name}_{index}": value for index, value in enumerate(values)}


def _decode_list(name: str) -> list[str]:
    variables = (f"{VARIABLE_PREFIX}{name}_{index}" for index in count())
    return [os.environ[variable] for variable in takewhile(os.environ.__contains__, variables)]


def _run_program(status_path: str) -> int:
    cwd, executable, *argv = _decode_list("COMMAND")
    env = dict(entry.split("=", 1) for entry in _decode_list("ENV"))
    with open(status_path, "w") as status_file:
        try:
            os.chdir(cwd)
            pid = os.posix_spawn(executable, argv, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
        except OSError as error:
            status_file.write(str(error.errno))
            return 1
        status_file.write("0")
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    sys.exit(_run_program(sys.argv[1]))
