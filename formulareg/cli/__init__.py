"""The command line: a thin layer over the public functions."""

from __future__ import annotations

import ast
import errno
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from formulareg.cli import commands
from formulareg.cli.arguments import FILE_OPTIONS, parser
from formulareg.errors import FormularegError
from formulareg.formula.spelling import STRING

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141
_VALUE = rf"{STRING}|\d+|[\[{{](?:{STRING}|[,:. ])*[\]}}]"
_OPTION = rf"(?<![\w/])({'|'.join(FILE_OPTIONS)})=({_VALUE})?"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        with ExitStack() as cleanup, warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = getattr(commands, arguments.command)(commands.Call(arguments, cleanup))
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except (FormularegError, OSError, MemoryError) as error:
        if getattr(error, "errno", None) in (errno.EPIPE, errno.ENOSPC, errno.EFBIG):
            # Python flushes once more as it exits, and would complain again then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        print(f"formulareg: {_explained(error)}", file=sys.stderr)
        return FAILED
    return status


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    message = str(error) or "There is not enough memory. Use fewer rows or terms."
    return re.sub(rf"csv_file\(path(, {_OPTION})+\)|{_OPTION}", _as_flags, message)


def _as_flags(advice: re.Match[str]) -> str:
    """Python's decimal=',' as --decimal , and so on."""
    flags = []
    for option, given in re.findall(_OPTION, advice[0]):
        value = ast.literal_eval(given) if given not in ("", "[...]") else ""
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
        for each in map(str, values if isinstance(values, list) else [values]):
            joint = "=" if each.startswith("-") else " "
            flags.append(f"--{option.replace('_', '-')}" + (joint + shlex.quote(each)) * bool(each))
    return " ".join(flags)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"formulareg: warning: {message}", file=sys.stderr)
