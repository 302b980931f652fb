"""formulareg as a scikit-learn estimator, for pipelines and searches."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils import assert_all_finite
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "formulareg.sklearn needs the sklearn extra. Install it: pip install 'scikit-learn>=1.6'"
    ) from error

from formulareg.errors import DataError, SeparationError, listing, warn
from formulareg.fitting import Model
from formulareg.formula.parse import split_sides
from formulareg.methods import METHODS
from formulareg.results.several import singles
from formulareg.sources import Source, open_source
from formulareg.sources.frames import DictSource, WithColumns

_OPTIONS = {option.name for method in METHODS.values() for option in fields(method.options)}
_SLIGHT_RIDGE: dict[str, Any] = {"method": "ridge", "penalty": 1e-4, "cov_type": None, "lags": None}


class _Estimator(BaseEstimator):
    def __init__(
        self,
        formula: str = "~ .",
        method: str | None = None,
        *,
        weights: str | None = None,
        freq_weights: str | None = None,
        sampling_weights: str | None = None,
        cov_type: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
        time: str | None = None,
        panel: str | None = None,
        by: Any = None,
        missing: str = "drop",
        env: dict[str, Any] | None = None,
        progress: bool | None = None,
        family: str | None = None,
        link: str | None = None,
        theta: float | None = None,
        power: float | None = None,
        **options: Any,
    ) -> None:
        self.formula, self.method = formula, method
        self.weights, self.freq_weights = weights, freq_weights
        self.cov_type, self.cluster, self.lags = cov_type, cluster, lags
        self.time, self.panel, self.sampling_weights = time, panel, sampling_weights
        self.by = by
        self.missing, self.env, self.progress = missing, env, progress
        self.family, self.link, self.theta, self.power = family, link, theta, power
        self._options = options  # As scikit-learn asks, they are checked at the fit.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, with those options of the method that have been set."""
        return super().get_params(deep) | self._options

    def set_params(self, **params: Any) -> Self:
        options = {n: v for n, v in params.items() if n in _OPTIONS or n in self._options}
        self._options = self._options | options
        return super().set_params(**{n: v for n, v in params.items() if n not in options})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.target_tags.required = True, not self._left_side()
        return tags

    def _arguments(self, sample_weight: Any) -> dict[str, Any]:
        arguments: dict[str, Any] = self.get_params(deep=False) | {"env": self.env or {}}
        if sample_weight is not None:
            if self.weights is not None:
                raise DataError("Both weights= and sample_weight give weights. Pass only one.")
            arguments["weights"] = np.asarray(sample_weight)
        return arguments

    def _left_side(self) -> str:
        sides = split_sides(self.formula) if isinstance(self.formula, str) else None
        return sides[0].strip() if sides else ""

    def _source(self, X: Any, fitting: bool = False) -> Source:
        if hasattr(X, "columns") or type(X) is dict:
            source = open_source(X)
            if fitting:
                self.n_features_in_ = len(source.names)
                self.feature_names_in_ = np.array(source.names, dtype=object)
            return source
        if not fitting and hasattr(self, "feature_names_in_"):
            raise DataError("This model was fitted on named columns. Pass a table, not an array.")
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        array = validate_data(self, X, reset=fitting, ensure_all_finite=finite)
        return DictSource({f"x{place}": column for place, column in enumerate(array.T)})

    def _with_response(self, source: Source, y: Any) -> tuple[Source, str]:
        """The data with `y` in them where they lack the response, and the whole formula."""
        formula = self.formula
        if left := self._left_side():
            names = [name.strip().strip("`") for name in left.split("+")]
            plain = all(name.isidentifier() or f"`{name}`" in left for name in names)
            if y is None or not plain or any(map(source.find, names)):
                return source, formula
        elif y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                "Pass y, or name the response on the left of the formula's '~'."
            )
        values = check_array(y, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        columns = values.reshape(len(values), -1).T
        if not left:
            names = (
                ["(y)"]
                if values.ndim == 1 or len(columns) == 1
                else [f"(y{n})" for n in range(len(columns))]
            )
            sides = split_sides(formula)
            formula = (
                " + ".join(f"`{name}`" for name in names)
                + " ~ "
                + (sides[1] if sides else formula).strip()
            )
        if len(names) != len(columns):
            raise DataError(f"The formula has {len(names)} responses and y has {len(columns)}.")
        return WithColumns(source, dict(zip(names, columns, strict=True))), formula

    def _responses(self, source: Source) -> np.ndarray:
        """(n, t): the formula's left side on these rows."""
        schema = singles(self.result_)[0].record.schema
        variables = [schema.variables[name] for name in schema.responses]
        source = schema.source(source)
        table = source.whole(list({c: None for each in variables for c in each.expression.columns}))
        assert table is not None
        return np.column_stack(
            [np.asarray(each.on(table, schema.names).data) for each in variables]
        )

    def _is_response(self, source: Source, y: Any) -> bool:
        responses = self._responses(source)
        given = pd.DataFrame(np.asarray(y)).apply(pd.to_numeric, errors="coerce").to_numpy(float)
        return given.shape == responses.shape and np.allclose(
            given, responses, atol=0, equal_nan=True
        )


class FormulaRegressor(RegressorMixin, _Estimator):
    """Takes the arguments of `formulareg.Model`. After `fit`, `result_` is the whole result.

    The response is the formula's left side, or `y` where it has none. The columns of an array
    are named x0, x1 and so on. Your own functions and constants must be passed in `env`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.family not in (None, "gaussian")
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> FormulaRegressor:
        """`sample_weight` gives precision weights, matched by position."""
        arguments = self._arguments(sample_weight)
        source, arguments["formula"] = self._with_response(self._source(X, fitting=True), y)
        self.result_ = Model(**arguments).fit(source)
        if self._left_side() and y is not None and not self._is_response(source, y):
            warn(
                f"y is not {self._left_side()}, the response that is fitted and predicted. "
                "Scorers compare predictions with y, so pass those values as y."
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.result_.predict(self._source(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² on the rows that have every value. Several outputs are averaged."""
        check_is_fitted(self)
        source, _ = self._with_response(self._source(X), y)
        if sample_weight is None:
            return float(np.mean(self.result_.evaluate(source).loc["rsquared"]))
        actual, predicted = self._responses(source), self.predict(X).reshape(len(sample_weight), -1)
        known = ~np.isnan(actual + predicted).any(axis=1)
        weights = np.asarray(sample_weight)[known]
        return float(r2_score(actual[known], predicted[known], sample_weight=weights))


class FormulaClassifier(ClassifierMixin, _Estimator):
    """The same for two classes, with family="binomial" unless another binomial is given.

    With no `method`, classes that the terms separate completely get a slight ridge, and a warning.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.classifier_tags.multi_class = self.missing == "fill", False
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> FormulaClassifier:
        """`sample_weight` gives each row's number of trials, matched by position."""
        arguments = self._arguments(sample_weight)
        arguments["family"] = self.family or "binomial"
        if arguments["family"] not in ("binomial", "quasibinomial"):
            raise DataError(f"family={self.family!r} has no classes. Use FormulaRegressor.")
        given, classes = self._source(X, fitting=True), None
        if y is not None:
            classes, y = _two_classes(y)
        source, arguments["formula"] = self._with_response(given, y)
        try:
            self.result_ = Model(**arguments).fit(source)
        except SeparationError:
            if self.method is not None:
                raise
            self.result_ = Model(**arguments | _SLIGHT_RIDGE).fit(source)
            warn(
                "The terms separate the classes completely, so this is a ridge fit with penalty="
                f"{_SLIGHT_RIDGE['penalty']:g}. To choose one, pass method='ridge'."
            )
        record = self.result_.record
        levels = getattr(record.schema.variables[record.response], "levels", ())
        if source is given and (levels or classes is None):  # The formula's own response.
            if classes is not None and set(classes) != set(levels):
                raise DataError(
                    f"y has the classes {listing(classes)}, and {record.response} has "
                    f"{listing(levels)}. Pass the same values as y, or leave y out."
                )
            classes = np.array(levels or (0, 1))
        elif source is given and not self._is_response(source, y):
            raise DataError(f"y is not {record.response}, the response that is fitted. Pass that.")
        assert classes is not None
        self.classes_, self._order = np.sort(classes), np.argsort(classes)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, 2) In the order of `classes_`, and NaN where an input is missing."""
        check_is_fitted(self)
        success = np.array(self.result_.predict(self._source(X)))
        return np.column_stack([1 - success, success])[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        chances = self.predict_proba(X)
        if len(unknown := np.isnan(chances[:, 0]).nonzero()[0]):
            raise DataError(
                f"The rows at {listing(unknown.tolist())} have no class: an input is missing, or "
                "the training rows determine none. Use missing='fill', or method='ridge'."
            )
        return self.classes_[chances.argmax(axis=1)]


def _two_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes in order, and each row's number among them."""
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    if type_of_target(y) != "binary":
        raise DataError("Only binary classification is supported. Name one class, as in y == 'a'.")
    classes, numbers = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise DataError("y has one class only. A classifier needs rows of both.")
    return classes, numbers
