"""Wald tests of linear hypotheses about the coefficients."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import patsy

from formulareg.design.bars import label
from formulareg.design.columns import term_name
from formulareg.design.schema import Schema
from formulareg.design.variables import factor_column
from formulareg.errors import DataError, FormulaError, did_you_mean, listing
from formulareg.inference.uncertainty import Uncertainty, selector, standard_errors
from formulareg.numerics.arrays import Floats, Ints, Matrix
from formulareg.numerics.tails import f_tail
from formulareg.solvers.solution import LinearSolution

MAX_JOINT = 3000  # Coefficients in one Wald test, whose work grows with their cube.
MAX_HYPOTHESIS_CHARACTERS = 100_000


@dataclass(frozen=True, eq=False)
class WaldTest:
    """`statistic` is F on `df`, a pair. `estimate` is each left side less its right."""

    hypothesis: str
    statistic: float
    df: tuple[int, float]
    pvalue: float
    estimate: Floats
    std_error: Floats

    def __repr__(self) -> str:
        if self.df[1] == np.inf:
            chi2 = self.statistic * self.df[0]
            return f"{self.hypothesis}: χ²({self.df[0]}) = {chi2:.4g}, p = {self.pvalue:.4g}"
        return (
            f"{self.hypothesis}: F({self.df[0]}, {round(self.df[1], 2)}) = {self.statistic:.4g}, "
            f"p = {self.pvalue:.4g}"
        )


def wald_f(uncertainty: Uncertainty, contrasts: Matrix, differences: Floats) -> float:
    """NaN where the covariance cannot support the test, as with too few clusters."""
    if not uncertainty.testable or not 0 < len(differences) <= MAX_JOINT:
        return np.nan
    return uncertainty.covariance.wald(contrasts, differences) / len(differences)


def overall_f(solution: LinearSolution, uncertainty: Uncertainty, constant: Floats | None) -> float:
    """The test that the fit is a constant, given the coefficients that make a column of ones."""
    columns, width = (~solution.span.aliased).nonzero()[0], len(solution.coef)
    if len(columns) > MAX_JOINT:
        return np.nan
    if constant is None:
        contrasts = selector(columns, width)
    else:
        pivot = np.abs(constant).argmax()
        others = columns[columns != pivot]
        contrasts = (
            np.eye(width)[others] if width <= MAX_JOINT else selector(others, width).toarray()
        )
        contrasts[:, pivot] = -constant[others] / constant[pivot]
    return wald_f(uncertainty, contrasts, contrasts @ solution.coef)


def test(
    hypotheses: str | Sequence[str],
    schema: Schema,
    solution: LinearSolution,
    uncertainty: Uncertainty,
) -> WaldTest:
    if not np.iterable(hypotheses) or not all(isinstance(each, str) for each in hypotheses):
        raise FormulaError("Write hypotheses as text, as in 'a = b' or ['a = 0', 'b + 2*c = 1'].")
    text = hypotheses if isinstance(hypotheses, str) else ", ".join(hypotheses)
    names, columns = schema.design.names, columns_of_terms(text, schema)
    if len(columns := columns[~solution.span.aliased[columns]]) > MAX_JOINT:
        raise DataError(f"{text} has over {MAX_JOINT:,} coefficients. Use anova() to test it.")
    if len(columns):
        weights, targets = np.eye(len(columns)), np.zeros(len(columns))
    else:
        columns, weights, targets = _read(text, schema)
        weights, targets = _independent(text, weights, targets)
    if (aliased := solution.span.aliased[columns]).any():
        raise DataError(
            f"{listing(names[columns[aliased]])} is aliased, so it has no coefficient to test. "
            "Remove the terms that it depends on."
        )
    contrasts = weights @ selector(columns, len(names))
    estimate = contrasts @ solution.coef - targets
    errors = standard_errors(uncertainty.covariance.of_contrasts(contrasts).diagonal())
    statistic = wald_f(uncertainty, contrasts, estimate)
    df = len(targets), uncertainty.df_of_all(contrasts)
    if np.isnan(statistic) and uncertainty.testable and np.isfinite(errors).all():
        raise DataError(
            f"The covariance of these {df[0]} hypotheses is singular, as when there are no more "
            "clusters than hypotheses, or a coefficient fits whole clusters. Test fewer at once, "
            "or use more clusters."
        )
    return WaldTest(text, statistic, df, float(f_tail(statistic, *df)), estimate, errors)


def columns_of_terms(text: str, schema: Schema) -> Ints:
    """The columns of the terms that the text lists, if it does nothing else."""
    spans = {}
    for term, span in schema.design.spans.items():
        plain = [factor_column(schema.variables[name].expression) or name for name in term]
        for spelling in (plain, term) if len(term) else (["Intercept"],):
            spans[frozenset(map(_squeezed, spelling))] = span
    top_level = r"(?![^()]*\))"
    wanted = (
        re.split(":" + top_level, each) for each in re.split("," + top_level, _squeezed(text))
    )
    found = [spans.get(frozenset(term)) for term in wanted]
    known = [span for span in found if span is not None]
    return np.unique(np.concatenate(known)) if len(known) == len(found) else np.empty(0, np.intp)


def _squeezed(text: str) -> str:
    return re.sub(r"[\s`]", "", text).replace("^", "**").replace('"', "'")


def _read(text: str, schema: Schema) -> tuple[Ints, Floats, Floats]:
    """The coefficients that the text names, (c, k) weights on them, and (c,) targets."""
    if len(text) > MAX_HYPOTHESIS_CHARACTERS:
        raise FormulaError(f"Hypotheses may have at most {MAX_HYPOTHESIS_CHARACTERS:,} characters.")
    names, squeezed, places = schema.design.names, _squeezed(text).replace("==", "="), {}
    for place, name in enumerate(names.tolist()):
        spelled = _squeezed(name).replace("==", "=")
        if spelled in squeezed and (spelled not in places or name in text):
            places[spelled] = place
    columns: list[int] = []

    def stand_in(found: re.Match[str]) -> str:
        columns.extend({places[found[0]]} - set(columns))
        return f" \0{columns.index(places[found[0]])}\0 "

    longest_first = "|".join(map(re.escape, sorted(places, key=len, reverse=True))) or "(?!)"
    coded = re.sub(rf"(?<![\w.])(?:{longest_first})(?![\w.\[(:])", stand_in, squeezed)
    if stranger := re.search(r"(?<![\w.])[^\W\d][^-+=,*/\0]*", coded):
        raise FormulaError(
            f"There is no coefficient named {stranger[0]!r}.{_advice(stranger[0], schema)}"
        )
    try:
        stand_ins = [f"\0{number}\0" for number in range(len(columns))]
        constraint = patsy.DesignInfo(stand_ins or ["\0"]).linear_constraint(coded)
    except (patsy.PatsyError, IndexError, ValueError, RecursionError) as error:
        raise FormulaError(
            f"Cannot read {text!r} as linear hypotheses. Write them as in 'a = b' or "
            "'a + 2*b = 1, c = 0'."
        ) from error
    if not np.isfinite(constraint.coefs).all():
        raise FormulaError(f"{text!r} divides by zero. Correct it.")
    return np.array(columns), constraint.coefs, constraint.constants[:, 0]


def _advice(name: str, schema: Schema) -> str:
    design = schema.design
    if len(columns_of_terms(name, schema)):
        return " It is a term, which is tested alone or with other terms, and not in an equation."
    if name in map(label, design.absorbed):
        return f" It is absorbed. To test it, write + C({name}) among the terms."
    reading = [n for n, each in schema.variables.items() if name in each.expression.columns]
    if terms := [term_name(term) for term in design.terms if set(term) & set(reading)]:
        return f" Name the terms that it enters: {listing(terms, 8)}."
    nearest = did_you_mean(name, design.names) or did_you_mean(name, map(term_name, design.terms))
    return nearest or f" The coefficients are {listing(design.names, 8)}."


def _independent(text: str, weights: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The hypotheses less those that follow from the ones before."""
    kept = [0]
    unit = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    for row in range(1, len(weights)):
        if np.linalg.matrix_rank(unit[[*kept, row]]) > len(kept):
            kept.append(row)
    if len(kept) < len(weights):
        met = weights @ np.linalg.lstsq(weights[kept], targets[kept])[0]
        if not np.allclose(met, targets, rtol=1e-9, atol=1e-12 * np.abs(targets).max()):
            raise FormulaError(f"The hypotheses in {text!r} contradict each other. Remove one.")
    return weights[kept], targets[kept]
