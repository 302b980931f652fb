"""What goes into a saved model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from formulareg import storage
from formulareg.design.columns import Design, Part, Piece
from formulareg.design.forms import Form
from formulareg.design.frame import Tally
from formulareg.design.schema import Schema
from formulareg.design.variables import Variable
from formulareg.errors import DataError
from formulareg.formula import scope, splines, transforms
from formulareg.formula.expression import Expression
from formulareg.inference.risk import Likelihood, Risk
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.aliasing import Span
from formulareg.numerics.covariance import Covariance, LevelCovariance
from formulareg.results.record import UNSAVED_VALUES, fact
from formulareg.solvers import descent, knn, penalised, quantile
from formulareg.solvers.knn.space import Space
from formulareg.solvers.knn.training import Training
from formulareg.solvers.least_squares import LeastSquaresSolution

# The only classes that a file can name. These names and the classes' fields are the format:
# changing either needs a new version and a migration.
RECORDS: dict[str, type] = {
    "schema": Schema,
    "form": Form,
    "variable": Variable,
    "expression": Expression,
    "design": Design,
    "piece": Piece,
    "part": Part,
    "tally": Tally,
    "affine": transforms.Affine,
    "polynomial": transforms.Polynomial,
    "bins": transforms.Bins,
    "b_spline": splines.BSpline,
    "cubic_spline": splines.CubicSpline,
    "tensor": splines.Tensor,
    "span": Span,
    "covariance": Covariance,
    "level_covariance": LevelCovariance,
    "uncertainty": Uncertainty,
    "risk": Risk,
    "likelihood": Likelihood,
    "least_squares": LeastSquaresSolution,
    "quantile": quantile.QuantileSolution,
    "descent": descent.DescentSolution,
    "penalised": penalised.PenalisedSolution,
    "knn": knn.KnnSolution,
    "knn_options": knn.KnnOptions,
    "knn_path": knn.KnnPath,
    "knn_space": Space,
    "knn_training": Training,
}


def save(results: Sequence[Any], path: str | os.PathLike[str]) -> None:
    """Save the results of one fit: one for each of its outputs, or of some of them."""
    record, encoder = results[0]._record, storage.Encoder(RECORDS)
    names = record.schema.names
    # A file that could not be loaded again must not replace one that can.
    scope.bind(
        (each.expression for each in record.schema.variables.values()), scope.Restricted(names), ()
    )
    constants = {name: value for name, value in names.items() if _is_savable(value)}
    try:
        model = {
            "formula": record.model.formula,
            "method": record.model.method,
            "settings": {n: encoder.encode(v) for n, v in _settings(record.model).items()},
            "needs": sorted(set(names) - set(constants)),
            "schema": encoder.encode(replace(record.schema, names=constants)),
            "tally": encoder.encode(record.tally),
            "outputs": [_output(result, encoder) for result in results],
            "objects": encoder.objects,
        }
    except storage.Unsavable as error:
        raise DataError(
            f"Cannot save this model, because a level is {error}. Convert that column to text."
        ) from None
    storage.write(path, model)


def _is_savable(value: Any) -> bool:
    with suppress(storage.Unsavable):
        storage.Encoder({}).encode(value)
        return True
    return False


def _settings(model: Any) -> dict[str, Any]:
    def named(given: Any) -> Any:
        return given if given is None or isinstance(given, str) else UNSAVED_VALUES

    clusters = tuple(map(named, model.clusters))
    return {
        "weights": named(model.weights),
        "freq_weights": named(model.freq_weights),
        "cluster": clusters if isinstance(model.cluster, tuple) else named(model.cluster),
        **{name: getattr(model, name) for name in ("cov_type", "lags", "missing")},
        **{option.name: getattr(model.options, option.name) for option in fields(model.options)},
    }


def _output(result: Any, encoder: storage.Encoder) -> dict[str, Any]:
    for name in dir(type(result)):
        if isinstance(getattr(type(result), name), fact):
            getattr(result, name)
    record = result._record
    return {
        "output": record.output,
        "notes": list(record.notes),
        "solution": encoder.encode(record.solution),
        "facts": {name: encoder.encode(value) for name, value in sorted(record.facts.items())},
    }
