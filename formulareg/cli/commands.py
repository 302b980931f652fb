"""What each command does. Each returns its exit status."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import formulareg as fr
from formulareg.arguments import implied_method
from formulareg.cli import output
from formulareg.cli.arguments import FILE_OPTIONS, option_owners
from formulareg.design.lags import LaggedSource
from formulareg.design.prediction import Predictor
from formulareg.errors import DataError, listing
from formulareg.formula.scope import Restricted
from formulareg.methods import METHODS
from formulareg.numerics.arrays import Floats
from formulareg.recipe import SETTINGS
from formulareg.results.several import MOST_FIGURES, Several, named_singles, singles
from formulareg.sources import Source, open_files
from formulareg.sources.files import FileSource

_PLOT_FORMATS = (".png", ".pdf", ".svg", ".jpg")
_ESTIMATES = {"means": "Marginal means of", "contrasts": "Contrasts of", "test": "Test of"}


@dataclass(frozen=True)
class Call:
    arguments: Namespace
    cleanup: ExitStack

    def given(self, names: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(self.arguments).items() if name in names}

    def path(self, name: str) -> str:
        """The path as given, or for "-" a copy of standard input, which can be read many times."""
        if name != "-":
            return name
        copy = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "standard input")
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        return str(copy)

    def data(self, name: str) -> FileSource:
        options = self.given(FILE_OPTIONS)
        if formats := options.get("date_format"):
            named = dict(each.rsplit("=", 1) for each in formats if "=" in each)
            if len(named) < len(formats) > 1:
                raise DataError("To repeat --date-format, write each as COLUMN=FORMAT.")
            options["date_format"] = named or formats[0]
        return open_files(self.path(name), **options)

    def models(self, formulas: list[str]) -> list[fr.Model]:
        """Each formula under each method, with the options that belong to that method."""
        named, owners = getattr(self.arguments, "method", []), option_owners()
        named = [named] if isinstance(named, str) else named
        options, settings = self.given(owners), self.given(SETTINGS)
        pairs = [(f, m) for f in formulas for m in named or [implied_method(f, settings)]]
        methods = {method for _, method in pairs}
        for name in options:
            shared = name == "seed" and self.arguments.command != "fit"
            if not shared and owners[name].keys().isdisjoint(methods):
                flag = name.replace("_", "-")
                raise DataError(f"--{flag} belongs to --method {' or '.join(owners[name])}.")
        if len(settings.get("cluster", ())) > 2:
            raise DataError("--cluster can be given at most twice.")
        own = {m: {n: value for n, value in options.items() if m in owners[n]} for m in methods}
        return [
            fr.Model(formula, method, env=Restricted(), **settings, **own[method])
            for formula, method in pairs
        ]

    def target(self, option: str, data: FileSource) -> str | None:
        """A file to write, checked before any long work."""
        path = getattr(self.arguments, option)
        if path and not Path(path).parent.is_dir():
            raise DataError(f"--{option} {path}: its folder does not exist. Create it first.")
        if (
            path
            and os.path.exists(path)
            and any(os.path.samefile(path, f.path) for f in data.files)
        ):
            raise DataError(f"--{option} would overwrite the data, {path}. Choose another name.")
        return path


def fit(call: Call) -> int:
    arguments = call.arguments
    (model,), data = call.models([arguments.formula]), call.data(arguments.data)
    save, plot = call.target("save", data), call.target("plot", data)
    if plot and Path(plot).suffix.lower() not in _PLOT_FORMATS:
        raise DataError(f"--plot {plot}: the name must end in one of {listing(_PLOT_FORMATS)}.")
    if arguments.check and not hasattr(METHODS[model.method].result, "check"):
        raise DataError("--check belongs to --method ols, wls or glm.")
    asked = {name: text for name, text in call.given(_ESTIMATES).items() if text}
    for name in (name for name in asked if not hasattr(METHODS[model.method].result, name)):
        raise DataError(f"--method {model.method} has no --{name}. Leave one of them out.")
    result = model.fit(data)
    if save:
        result.save(save)
    if plot:
        _plot(result, Path(plot))
    validation = fr.validate(result, data) if arguments.validate else None
    checked: dict[str, Any] = named_singles(result) if arguments.check else {}
    checks = {name: each.check() for name, each in checked.items()}
    tables = {name: _estimates(result, name, asked[name], arguments.adjust) for name in asked}
    if arguments.format == "json":
        figures = output.figures(result) | tables
        if checks:
            figures["checks"] = {response: each.table for response, each in checks.items()}
        if validation is not None:
            figures["validation"] = {"ok": validation.ok, "table": validation.table}
        output.show_json(figures)
    else:
        reports = [each.summary() for each in checks.values()]
        if model.by is not None:
            pairs = zip(checks, reports, strict=True)
            reports = [replace(each, title=f"{name}: {each.title}") for name, each in pairs]
        for name, each in tables.items():
            title = f"{_ESTIMATES[name]} {asked[name]}"
            about = [f"adjustment: {arguments.adjust}"] * (name == "contrasts")
            reports.append(replace(output.frame_report(each), title=title, about=about))
        reports += [] if validation is None else [validation.summary()]
        output.show([result.summary(), *reports], arguments.format)
    return int(validation is not None and not validation.ok)


def _estimates(result: Any, name: str, text: str, adjust: str) -> pd.DataFrame:
    if name == "test":
        each: dict[str, Any] = named_singles(result)
        tests = {key: single.test(text) for key, single in each.items()}
        rows = {key: [t.statistic, *t.df, t.pvalue] for key, t in tests.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=["F", "df", "df_resid", "pvalue"])
    factors, by = (
        [word.strip() for word in part.split("*") if word] for part in text.partition("|")[::2]
    )
    if not factors:
        raise DataError(f'--{name} needs a factor before any bar, as in "g | h".')
    if name == "means":
        return result.means(factors, by)
    return result.contrasts(factors, by, None if adjust == "none" else adjust)


def _plot(result: Any, path: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    outputs = singles(result)
    if len(outputs) > MOST_FIGURES:
        raise DataError(f"--plot would write {len(outputs):,} files; the limit is {MOST_FIGURES}.")
    for number, single in enumerate(outputs, 1):
        single.plot().savefig(path.with_stem(f"{path.stem}-{number}") if outputs[1:] else path)


def summary(call: Call) -> int:
    result = fr.load(call.path(call.arguments.model))
    if call.arguments.format == "json":
        output.show_json(output.figures(result))
    else:
        output.show([result.summary()], call.arguments.format)
    return 0


def table(call: Call) -> int:
    arguments = call.arguments
    pairs = [each.rpartition("=")[::2] for each in arguments.label or ()]
    if not all(name for name, _ in pairs):
        raise DataError('Write each --label as NAME=TEXT, as in "educ=Years of schooling".')
    results = [fr.load(call.path(name)) for name in arguments.models]
    options = call.given(("stars", "keep", "stats", "digits"))
    report = fr.table(results, drop=arguments.drop or (), labels=dict(pairs), **options)
    output.show([report], arguments.format)
    return 0


def predict(call: Call) -> int:
    arguments = call.arguments
    if arguments.model == arguments.data == "-":
        raise DataError("Standard input can hold the model or the data, not both.")
    result = fr.load(call.path(arguments.model))
    settings = arguments.interval, arguments.alpha, arguments.weights, arguments.unseen
    predictor, responses = (
        result.on_scale(arguments.scale).predictor(*settings),
        list(map(str, result.predicted if isinstance(result, Several) else [])),
    )
    labels = ["fit", "lower", "upper"] if arguments.interval else ["fit"]
    if responses[1:]:
        labels = [f"{r}_{each}" for r in responses for each in labels] if labels[1:] else responses
    kept = list(dict.fromkeys(arguments.keep))
    if clashes := set(kept) & set(labels):
        raise DataError(
            f"--keep {listing(clashes)} has the name of an output column. Leave it out."
        )
    source = predictor.source(call.data(arguments.data))
    output.write_csv([*kept, *labels], _predictions(predictor, source, kept))
    return 0


def _predictions(
    predictor: Predictor, source: Source, kept: list[str]
) -> Iterator[tuple[Any, Floats]]:
    """Each chunk's kept columns and predictions. Lags need every row at once."""
    columns = predictor.columns_in(source)
    file = source.source if isinstance(source, LaggedSource) else source
    assert isinstance(file, FileSource)
    if file is source:
        return ((text, predictor(table)) for table, text in file.tables_with_copies(columns, kept))
    values = np.hstack([predictor(table) for table in source.tables(columns)])
    return ((text, values[:, table.index]) for table, text in file.tables_with_copies([], kept))


def compare(call: Call) -> int:
    arguments, seed = call.arguments, getattr(call.arguments, "seed", 0)
    models, data = call.models(arguments.formulas), call.data(arguments.data)
    test = arguments.test and call.data(arguments.test)
    if arguments.test_size is not None:
        data, test = fr.split(
            data, arguments.test_size, seed, time=getattr(arguments, "time", None)
        )
    settings = {name: getattr(arguments, name) for name in ("cv", "groups", "unseen", "scale")}
    table = fr.compare(models, data, test=test, seed=seed, **settings)
    if arguments.format == "json":
        output.show_json(table)
    else:
        output.show([output.frame_report(table)], arguments.format)
    return 0


def select(call: Call) -> int:
    arguments, seed = call.arguments, getattr(call.arguments, "seed", 0)
    (model,), data = call.models([arguments.formula]), call.data(arguments.data)
    save = call.target("save", data)
    chosen = fr.select(
        model, data, arguments.search, arguments.criterion, seed=seed, groups=arguments.groups
    )
    if save:
        chosen.best.save(save)
    if arguments.format == "json":
        output.show_json({"path": chosen.path, "best": output.figures(chosen.best)})
    else:
        path: pd.DataFrame = chosen.path.set_index("formula")
        output.show([output.frame_report(path), chosen.best.summary()], arguments.format)
    return 0
