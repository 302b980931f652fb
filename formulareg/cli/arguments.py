"""The commands and their options. Those of the methods come from the table of methods."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from contextlib import suppress
from dataclasses import fields
from typing import Any, get_args

import formulareg
from formulareg.inference.means import Adjustment
from formulareg.methods import METHODS
from formulareg.recipe import CovType, FamilyName, LinkName
from formulareg.results.base import Scale, ScoredScale
from formulareg.sources.cells import Options

FILE_OPTIONS = [option.name for option in fields(Options)]
_FORMATS = ("text", "json", "markdown", "latex", "html")
_DATA = "a CSV, Parquet, Feather, Excel, Stata, SPSS or SAS file, a quoted glob, or - for stdin"


def parser() -> ArgumentParser:
    top = ArgumentParser("formulareg", description="Regression with R-style formulas.")
    top.add_argument("--version", action="version", version=f"formulareg {formulareg.__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, first: str, **about: Any) -> ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.add_argument(first, **about)
        sub.add_argument("data", help=_DATA)
        if name != "predict":
            sub.add_argument("--format", choices=_FORMATS, default="text")
            _add_model_options(sub, several=name == "compare")
        _add_file_options(sub)
        return sub

    example = 'such as "sales ~ TV * radio"'
    fit = command("fit", "Fit a model and print its summary.", "formula", help=example)
    fit.add_argument("--save", metavar="FILE", help="save the model as JSON")
    fit.add_argument("--plot", metavar="FILE", help="draw the residual plots to a PNG, PDF or SVG")
    fit.add_argument("--check", action="store_true", help="test the fit's assumptions")
    fit.add_argument("--validate", action="store_true", help="compare with statsmodels")
    for flag, about in {
        "--means": 'marginal means of "g", of "g * h", or of "g | h" within each h',
        "--contrasts": "their differences, pair by pair",
        "--test": 'the joint test of a term, or of hypotheses such as "a = b"',
    }.items():
        fit.add_argument(flag, metavar="TERMS", help=about)
    adjustments = (*get_args(Adjustment), "none")
    fit.add_argument("--adjust", choices=adjustments, default="tukey", help="for --contrasts")

    about = "Print saved models side by side, as in a paper."
    table = commands.add_parser("table", help=about, description=about, allow_abbrev=False)
    table.add_argument("models", nargs="+", help="files from --save")
    table.add_argument("--format", choices=[f for f in _FORMATS if f != "json"], default="text")
    for flag, metavar, about in (
        ("--keep", "NAME", "a coefficient, term or regular expression to show"),
        ("--drop", "NAME", "one to leave out"),
        ("--label", "NAME=TEXT", "a new name"),
        ("--stats", "NAME", "a figure for the foot, such as nobs or rsquared"),
    ):
        table.add_argument(flag, metavar=metavar, action="append", help=f"{about}; repeat for more")
    table.add_argument("--digits", type=int, help="decimals")
    table.add_argument("--stars", action=BooleanOptionalAction, default=True)

    about = "Print the summary of a saved model."
    summary = commands.add_parser("summary", help=about, description=about, allow_abbrev=False)
    summary.add_argument("model", help="a file from --save, or - for stdin")
    summary.add_argument("--format", choices=_FORMATS, default="text")

    predict = command("predict", "Write predictions as CSV.", "model", help="a file from --save")
    predict.add_argument("--interval", choices=("confidence", "prediction"))
    predict.add_argument("--alpha", type=float, default=0.05, help="0.05 gives 95%% intervals")
    undoing = "original undoes a log or sqrt of the response"
    predict.add_argument("--scale", choices=get_args(Scale), default="response", help=undoing)
    predict.add_argument("--weights", metavar="COLUMN", help="for a prediction interval")
    predict.add_argument(
        "--unseen", choices=("raise", "average", "nan"), default="raise", help="new levels"
    )
    predict.add_argument(
        "--keep",
        metavar="COLUMN",
        action="append",
        default=[],
        help="copy a column; repeat for more",
    )

    compare = command(
        "compare", "Compare models on rows that they have not seen.", "formulas", nargs="+"
    )
    held_out = compare.add_mutually_exclusive_group()
    held_out.add_argument("--test", metavar="FILE", help="further rows to test on")
    held_out.add_argument(
        "--test-size", type=value, metavar="SHARE", help="hold rows out to test on"
    )
    compare.add_argument("--cv", type=value, metavar="FOLDS", help="a number of folds, or loo")
    compare.add_argument(
        "--unseen", choices=("raise", "average"), default="raise", help="in the test"
    )

    compare.add_argument("--scale", choices=get_args(ScoredScale), default="response", help=undoing)

    select = command("select", "Choose among a formula's terms.", "formula", help=example)
    select.add_argument("--search", choices=("best", "forward", "backward"), default="best")
    select.add_argument("--by", choices=("bic", "aic", "cv"), default="bic", dest="criterion")
    select.add_argument("--save", metavar="FILE", help="save the chosen model as JSON")
    for sub in (fit, compare):
        about = "a model for each group; repeat for more columns"
        sub.add_argument("--by", metavar="COLUMN", action="append", default=SUPPRESS, help=about)
    for sub in (compare, select):
        sub.add_argument("--groups", metavar="COLUMN", help="keep these groups within one fold")
    return top


def option_owners() -> dict[str, dict[str, Any]]:
    """For each option of any method, its default under each method that has it."""
    owners: dict[str, dict[str, Any]] = {}
    for name, method in METHODS.items():
        for option in fields(method.options):
            owners.setdefault(option.name, {})[name] = option.default
    return owners


def _add_model_options(sub: ArgumentParser, several: bool) -> None:
    group = sub.add_argument_group("model", argument_default=SUPPRESS)
    repeat = "; repeat it to try each on every formula" * several
    group.add_argument(
        "--method",
        metavar="NAME",
        action="append" if several else "store",
        help=f"{', '.join(METHODS)}; default: ols, or glm with a family{repeat}",
    )
    group.add_argument("--family", metavar="NAME", help=", ".join(get_args(FamilyName)))
    group.add_argument("--link", choices=get_args(LinkName))
    group.add_argument("--theta", type=float, help="for negative_binomial; default: fitted")
    group.add_argument("--power", type=float, help="for tweedie; default: 1.5")
    group.add_argument("--weights", metavar="COLUMN", help="precision weights")
    group.add_argument("--freq-weights", metavar="COLUMN", help="how many times each row appears")
    group.add_argument("--sampling-weights", metavar="COLUMN", help="survey weights")
    group.add_argument("--cov-type", choices=get_args(CovType))
    group.add_argument("--cluster", metavar="COLUMN", action="append", help="repeat for two ways")
    group.add_argument("--lags", type=int, help="for --cov-type HAC or DK")
    group.add_argument("--time", metavar="COLUMN", help="for lags, HAC and DK, splits and folds")
    group.add_argument("--panel", metavar="COLUMN", help="the units, each a series of its own")
    group.add_argument("--missing", choices=("drop", "raise", "fill"), help="default: drop")
    for name, owners in option_owners().items():
        default = next(iter(owners.values()))
        kind: dict[str, Any] = (
            {"action": BooleanOptionalAction} if isinstance(default, bool) else {"type": value}
        )
        about = f"for {', '.join(owners)}{', and for splits and folds' * (name == 'seed')}"
        about += ", also several as 0.1,0.5,0.9" * (name == "q")
        group.add_argument(
            f"--{name.replace('_', '-')}", help=f"{about}; default: {default}", **kind
        )


def _add_file_options(sub: ArgumentParser) -> None:
    group = sub.add_argument_group("CSV and Excel files", argument_default=SUPPRESS)
    group.add_argument("--sheet", help="a name, or a number from 0; default: first with numbers")
    group.add_argument("--decimal", metavar="MARK", help="',' for decimal commas")
    group.add_argument("--thousands", metavar="MARK")
    group.add_argument("--delimiter", metavar="MARK", help="if not a comma, semicolon, tab or bar")
    group.add_argument("--encoding", help="default: utf-8")
    group.add_argument("--skip", type=int, metavar="LINES", help="lines above the header")
    group.add_argument(
        "--names", type=lambda text: text.split(","), help="such as y,x,g, if there is no header"
    )
    group.add_argument(
        "--na-values", metavar="TEXT", action="append", help="text that means missing"
    )
    group.add_argument(
        "--date-format", metavar="[COLUMN=]FORMAT", action="append", help="such as %%d/%%m/%%Y"
    )
    group.add_argument("--text", metavar="COLUMN", action="append", help="codes such as 01 or 1.10")


def value(text: str) -> Any:
    """The number that the text spells, a list for 1,2, None for "none", or else the text."""
    if "," in text:
        return list(map(value, text.split(",")))
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return None if text.lower() == "none" else text
