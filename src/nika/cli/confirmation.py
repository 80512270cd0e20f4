"""Yes-or-no questions that a command asks before it acts."""

import sys
import termios
from typing import TextIO


def confirm(question: str, output: TextIO) -> bool:
    """Print `question` to `output`, and return whether the person at the terminal answers yes."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys typed before the question are no answer to it
    print(f"{question} [y/N] ", end="", file=output, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
