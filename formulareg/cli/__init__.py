"""The command line: a thin layer over the public functions."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from formulareg.cli import commands
from formulareg.cli.arguments import FILE_OPTIONS, parser
from formulareg.errors import FormularegError

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        with ExitStack() as cleanup, warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = getattr(commands, arguments.command)(commands.Call(arguments, cleanup))
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except (FormularegError, OSError, MemoryError) as error:
        print(f"formulareg: {_explained(error)}", file=sys.stderr)
        return FAILED
    return status


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    message = str(error) or "There is not enough memory. Use fewer rows or terms."
    flags = [f"--{name.replace('_', '-')}" for name in FILE_OPTIONS if f"{name}=" in message]
    if "to_datetime" in message:
        flags.append("--date-format")
    elif "to_numeric" in message:
        flags.append("--na-values")
    return message + f" On the command line, use {' or '.join(flags)}." * bool(flags)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"formulareg: warning: {message}", file=sys.stderr)
