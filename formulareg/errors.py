"""Exceptions, warnings and the helpers that word them."""

from __future__ import annotations

import difflib
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Integral, Real
from types import FrameType
from typing import TypeGuard

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
# What statsmodels, scikit-learn, R and Stata call some of our names.
_OTHERS_NAMES = {
    "HC1": "robust hetero white stata",
    "HAC": "newey newey_west newey-west nw",
    "nonrobust": "classical iid const",
    "ols": "lm linear",
    "quantile": "rq quantreg",
    "params": "coef_ coef coefs coefficients intercept_",
    "bse": "se stderr std_err std_errors",
    "scale": "mse_resid",
    "resid": "residuals",
    "fittedvalues": "fitted fitted_values",
    "rsquared": "r2 score",
    "cov_params": "vcov",
    "llf": "loglik loglike",
    "predict": "get_prediction",
    "influence": "get_influence",
    "with_cov": "get_robustcov_results",
    "test": "f_test t_test wald_test",
    "slopes": "get_margeff margins",
    "k": "n_neighbors",
    "q": "tau",
    "penalty": "alpha lambda lam",
    "weights": "sample_weight",
}


class FormularegError(Exception):
    """The base of every error that formulareg raises on purpose."""


class FormulaError(FormularegError, ValueError):
    """The formula cannot be read, or would not mean what it seems to say."""


class DataError(FormularegError, ValueError):
    """The data, or a setting applied to them, cannot give a sound answer."""


class SeparationError(DataError):
    """The terms predict every response perfectly, so no coefficient is finite."""


class ConvergenceError(FormularegError, RuntimeError):
    """An iterative method moved away from the answer."""


class FormularegWarning(UserWarning):
    """The answer stands, but something about it needs attention."""


_held: ContextVar[list[str] | None] = ContextVar("held warnings", default=None)
_FILTERS = threading.RLock()
_NUMBER = re.compile(r"\b\d[\d,.]*(e[-+]?\d+)?")


def warn(message: str) -> None:
    """Warn at the line of the user's program that called into the package."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FormularegWarning, stacklevel=level)


class quietly:
    """Holds back our warnings in this thread. Python's own filters are the whole process's.

    It is a class so that no frame of contextlib stands between a warning and the user's line.
    """

    def __enter__(self) -> None:
        self.messages: list[str] = []
        self.token = _held.set(self.messages)

    def __exit__(self, failure: object, *details: object) -> None:
        _held.reset(self.token)


class warning_once(quietly):
    """At the end, gives the first of each set of warnings that differ only in their numbers."""

    def __exit__(self, failure: object, *details: object) -> None:
        super().__exit__(failure)
        kinds: dict[str, str] = {}
        for message in () if failure else self.messages:
            kinds.setdefault(_NUMBER.sub("", message), message)
        for message in kinds.values():
            warn(message)


@contextmanager
def others_unheard() -> Iterator[None]:
    """Ignore other libraries' warnings. Threads take turns, so that the filters are put back."""
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", FormularegWarning)
        yield


def did_you_mean(name: object, known: Iterable[object], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known name, whatever its letter case, or nothing."""
    by_folded = {str(candidate).casefold(): candidate for candidate in islice(known, 20_000)}
    nearest = difflib.get_close_matches(str(name).casefold()[:200], by_folded, 1, cutoff)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def our_name(name: object, known: Iterable[object]) -> str:
    """The same among our own names. Some look alike and are not, so only a slip is corrected."""
    text, names = str(name).casefold(), list(map(str, known))
    if translations := [each for each in names if text in _OTHERS_NAMES.get(each, "").split()]:
        return f" Did you mean {translations[0]!r}?"
    slips = (n for n in names if n[:1].casefold() == text[:1] and abs(len(n) - len(text)) <= 2)
    return did_you_mean(text, slips, cutoff=0.75)


def listed(names: str | Iterable[str]) -> list[str]:
    """An argument that takes a name or several."""
    return [names] if isinstance(names, str) else list(names)


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and a count of the rest."""
    everything = items if isinstance(items, Sized) else list(items)
    shown = ", ".join(map(repr, islice(everything, most)))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


def check_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of its choices."""
    allowed = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise DataError(
            f"{option} must be one of {listing(allowed, 20)}, not {value!r}."
            + our_name(value, allowed)
        )


def check_whole(option: str, value: object, least: int, most: int | None = None) -> None:
    """Refuse a setting that is not a whole number within its bounds."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= value and (most is None or value <= most)):  # type: ignore[operator]
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise DataError(f"{option} must be a whole number {bounds}, not {value!r}.")


def is_number(value: object, least: float, most: float = sys.float_info.max) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most


def check_fraction(option: str, value: object) -> None:
    """Refuse a setting that is not strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise DataError(f"{option} must be a number between 0 and 1, not {value!r}.")


def check_alpha(alpha: float) -> None:
    """Refuse a confidence level that was given for the share outside the interval."""
    check_fraction("alpha", alpha)
    if alpha > 0.5:
        raise DataError(
            f"alpha is the share that an interval misses, so {alpha:g} would give one of "
            f"{1 - alpha:.3g}. For a {100 * alpha:g}% interval, pass alpha={1 - alpha:.10g}."
        )
