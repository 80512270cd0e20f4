"""Selects the command, and maps the exceptions that it raises to exit statuses."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from nika.catalog.formatting import format_suggestion
from nika.cli.commands import COMMANDS, build_command_parser, build_parser
from nika.cli.exit_status import ExitStatus
from nika.errors import NikaError, RefusedError, UsageError, build_internal_error


def _dispatch_command(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        args = build_command_parser(argv[0]).parse_args(argv[1:])
        return int(args.handler(args))
    if argv and not argv[0].startswith("-"):
        raise UsageError("NIKA-USAGE-001", f"there is no command `{argv[0]}`.{format_suggestion(argv[0], COMMANDS)}")
    overview = build_parser(with_arguments=False)
    overview.parse_args(argv)
    overview.print_help()
    return ExitStatus.OK


def run_script() -> NoReturn:
    """Run the `nika` console script, and exit with its status."""
    gc.set_threshold(200_000, 20, 100)  # start-up and large files make many objects and hardly any cycles
    os.environ.setdefault("MIMALLOC_ARENA_EAGER_COMMIT", "0")  # otherwise the HTTP library's allocator takes huge pages
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack some characters
    status: int | None = None

    @atexit.register  # registered first, so it runs after every thread has ended and every other handler has run
    def skip_teardown() -> None:
        """End the process without deallocating objects and modules one by one, which takes several milliseconds."""
        if status is not None:  # otherwise an exception sets the status
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):
                    stream.flush()
            os._exit(status)

    status = main()
    sys.exit(status)


def main(argv: list[str] | None = None) -> int:
    """Execute the command line `argv`, by default the process's own, and return the exit status."""
    try:
        status = _dispatch_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except NikaError as error:
        print(f"error {error}", file=sys.stderr)
        if isinstance(error, UsageError):
            return ExitStatus.USAGE
        return ExitStatus.REFUSED if isinstance(error, RefusedError) else ExitStatus.FAILED
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.FAILED
    except OSError as error:
        print(f"error NIKA-USAGE-002: {error}", file=sys.stderr)
        return ExitStatus.USAGE
    except Exception as error:
        if os.environ.get("NIKA_DEBUG"):
            raise
        print(f"error {build_internal_error(error)}", file=sys.stderr)
        return ExitStatus.FAILED
