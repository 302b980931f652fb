"""Marginal means, their differences pair by pair, and any function of the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from formulareg.design.bars import needs_dummies
from formulareg.errors import DataError, check_choice
from formulareg.inference.grid import Grid
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.tails import t_critical
from formulareg.solvers.solution import LinearSolution

Adjustment = Literal["tukey", "holm", "bonferroni"]
MAX_PAIRS = 5000  # Each of Tukey's p-values is a double integral.
STEP = 1e-3  # Of a coefficient's error, over which the delta method takes a function as straight.


@dataclass(frozen=True, eq=False)
class Estimates:
    values: Floats  # (c,) NaN where the data do not determine one.
    gradients: Floats  # (c, p) In the coefficients.
    index: pd.Index

    def table(self, uncertainty: Uncertainty | None, alpha: float) -> pd.DataFrame:
        if uncertainty is None:
            return pd.DataFrame({"estimate": self.values}, index=self.index)
        errors = standard_errors(uncertainty.covariance.of_rows(Block.of_matrix(self.gradients)))
        errors[~np.isfinite(self.values)] = np.nan
        df = uncertainty.df_of(self.gradients)
        return uncertainty.table(self.values, errors, alpha, self.index, df)


def _predictors(solution: LinearSolution, rows: Floats, offsets: Floats) -> Floats:
    block = Block.of_matrix(rows)
    values = solution.linear_predictor(block) + offsets
    return np.where(solution.span.excludes(block, typical=0.0), np.nan, values)


def means(
    grid: Grid, solution: LinearSolution, uncertainty: Uncertainty | None, alpha: float
) -> pd.DataFrame:
    """As in emmeans, they are averaged, tested and bounded on the link's scale, and mapped back."""
    if grid.absorbed:
        raise needs_dummies("Marginal means need", grid.absorbed)
    rows, offsets = grid.mean_rows()
    eta, link = _predictors(solution, rows, offsets), solution.family.curve
    table = Estimates(eta, rows, grid.index).table(uncertainty, alpha)
    table["estimate"] = link.mean(eta)
    if uncertainty is not None:
        table["std_error"] *= np.abs(link.derivatives(eta)[0])
        bounds = link.mean(table[["lower", "upper"]].to_numpy())
        table["lower"], table["upper"] = bounds.min(axis=1), bounds.max(axis=1)
    return table


def contrasts(
    grid: Grid,
    compared: int,
    solution: LinearSolution,
    uncertainty: Uncertainty | None,
    adjust: Adjustment | None,
    alpha: float,
) -> pd.DataFrame:
    """The first `compared` axes make a family of means, within each cell of the others."""
    check_choice("adjust", adjust, (*get_args(Adjustment), None))
    index = grid.index
    size = int(np.prod([len(grid.axes[name]) for name in grid.shown[:compared]]))
    if not 0 < (pairs := len(index) * (size - 1) // 2) <= MAX_PAIRS:
        raise DataError(
            f"That makes {pairs:,} pairs, and contrasts() takes from 1 to {MAX_PAIRS:,}. Choose "
            "the levels in at=."
        )
    starts = np.arange(0, len(index), size)[:, None]
    first, second = ((starts + each).ravel() for each in np.triu_indices(size, 1))
    rows, offsets = grid.mean_rows()
    if solution.family.is_linear:  # A difference may be determined where its means are not.
        gradients = rows[first] - rows[second]
        values = _predictors(solution, gradients, offsets[first] - offsets[second])
    else:
        if grid.absorbed:
            raise needs_dummies("Contrasts without scale='link' need", grid.absorbed)
        eta, link = _predictors(solution, rows, offsets), solution.family.curve
        rows *= np.nan_to_num(link.derivatives(eta)[0])[:, None]
        gradients = rows[first] - rows[second]
        gradients[np.isinf(eta[first]) | np.isinf(eta[second])] = np.nan  # They are separated.
        values = link.mean(eta[first]) - link.mean(eta[second])
    keys = index.to_frame(index=False)
    labels = [" ".join(map(str, key)) for key in keys.iloc[:, :compared].itertuples(index=False)]
    keys = keys.iloc[first, compared:].reset_index(drop=True)
    keys.insert(
        0, "contrast", [f"{labels[a]} - {labels[b]}" for a, b in zip(first, second, strict=True)]
    )
    pairs_index = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.contrast)
    table = Estimates(values, gradients, pairs_index).table(uncertainty, alpha)
    if uncertainty is None or adjust is None:
        return table
    families = np.split(np.arange(pairs), len(starts))
    return pd.concat([_adjusted(table.iloc[f], uncertainty, adjust, alpha) for f in families])


def _adjusted(
    family: pd.DataFrame, uncertainty: Uncertainty, adjust: Adjustment, alpha: float
) -> pd.DataFrame:
    """Holm's method has no intervals of its own, so it gets Bonferroni's, as in emmeans."""
    p = family["pvalue"].to_numpy()
    df = np.broadcast_to(family.get("df", uncertainty.df), len(family))
    tests = np.count_nonzero(~np.isnan(p))
    if tests < 2:
        return family
    if adjust == "tukey":
        from scipy.stats import studentized_range

        count = (1 + np.sqrt(1 + 8 * tests)) / 2  # Of means with so many pairs.
        known = ~np.isnan(p)
        ranges = np.sqrt(2) * family["statistic"].abs().to_numpy()
        distinct, places = np.unique(df[known].round(8), return_inverse=True)
        tails, critical = np.full((2, len(p)), np.nan)
        tails[known] = studentized_range.sf(ranges[known], count, df[known])
        critical[known] = studentized_range.isf(alpha, count, distinct)[places] / np.sqrt(2)
        # The integral has about eleven decimals, and the bounds hold far into the tail.
        p = np.clip(tails, p, p * tests)
    else:
        critical, order = t_critical(alpha / tests, df), p.argsort()
        stepped = np.maximum.accumulate(p[order] * (tests - np.arange(len(p))))
        p = np.minimum(stepped[order.argsort()] if adjust == "holm" else p * tests, 1)
    estimate, half = family["estimate"], critical * family["std_error"]
    return family.assign(pvalue=p, lower=estimate - half, upper=estimate + half)


def of_function(
    function: Callable[[pd.Series], float],
    params: pd.Series,
    uncertainty: Uncertainty,
    alpha: float,
) -> pd.DataFrame:
    """The delta method, with central differences and Richardson's rule."""
    if not callable(function):
        raise DataError("estimate() takes a function of params, as in lambda b: b['x'] / b['z'].")

    def moved(shift: Floats | float) -> float:
        value = function(params + shift)
        if np.size(value) != 1:
            raise DataError("The function must give one number. Call estimate() once for each.")
        return float(np.ravel(value)[0])

    value, errors = moved(0.0), standard_errors(uncertainty.covariance.diagonal())
    # A step must also be small beside the coefficient, which may be under a log or a ratio.
    steps = STEP * np.fmin(*(np.where(each > 0, each, np.nan) for each in (errors, abs(params))))
    steps, gradient = np.nan_to_num(steps, nan=STEP, posinf=STEP), np.zeros((1, len(params)))
    jitter = np.random.default_rng(0).uniform(1, 2, len(params))

    def search(columns: Ints) -> None:
        """By halves, so that a million coefficients that it never reads cost little."""
        shift = np.zeros(len(params))
        shift[columns] = steps[columns] * (jitter[columns] if columns[1:].size else 1)
        if len(columns) == 1:
            wide, narrow = ((moved(h * shift) - moved(-h * shift)) / (2 * h) for h in (1, 0.5))
            gradient[0, columns] = (4 * narrow - wide) / 3 / steps[columns]
        elif moved(shift) != value or moved(-shift) != value:
            for half in np.array_split(columns, 2):
                search(half)

    if np.isfinite(value):
        search(np.arange(len(params)))
    name = getattr(function, "__name__", "").replace("<lambda>", "") or "f"
    return Estimates(np.array([value]), gradient, pd.Index([name], name="term")).table(
        uncertainty, alpha
    )
