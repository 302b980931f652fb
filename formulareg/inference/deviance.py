"""A generalised linear model's likelihood, its null model, and tests by the deviance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special

from formulareg.design.columns import Design, term_name
from formulareg.design.encode import DesignRows
from formulareg.errors import check_choice
from formulareg.formula.parse import Term
from formulareg.inference import anova, risk
from formulareg.inference.fit import Fit
from formulareg.inference.risk import Likelihood
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.families import Binomial, Family, theta_of
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import f_tail
from formulareg.solvers import glm
from formulareg.solvers.glm import GlmSolution

_CONSTANT = Layout(1, np.arange(1), (), np.ones(1, dtype=bool), intercept=True)


def likelihood(rows: DesignRows, output: int, family: Family, deviance: float) -> Likelihood:
    """As in R: that of means equal to the responses, less half the deviance."""
    own = rows.output(output)
    if not family.has_likelihood:
        return Likelihood(family.name, np.nan, np.nan)
    if family.name == "gaussian":
        return risk.gaussian(deviance, rows.nobs, rows.tally.log_weights)
    if family.name == "gamma":
        weight, logs = own.total(lambda b: np.array([b.w.sum(), b.w @ np.log(b.y[0])]))
        if not deviance:
            return Likelihood(family.name, np.nan, np.inf)
        shape = weight / deviance
        log = weight * (shape * np.log(shape) - shape - special.gammaln(shape) - 0.5) - logs
    elif isinstance(family, Binomial):
        log = rows.on_worker(partial(_saturated_binomial, rows, output)) - deviance / 2
    else:
        theta = theta_of(family)
        log = own.total(lambda b: float(b.w @ _saturated_counts(b.y[0], theta))) - deviance / 2
    return Likelihood(family.name, np.nan, float(log))


def _saturated_counts(y: Floats, theta: float) -> Floats:
    if theta == np.inf:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)
    choices = -np.log(y + theta) - special.betaln(theta, y + 1)
    return choices + special.xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)


def _saturated_binomial(rows: DesignRows, output: int) -> float:
    """The trials are those of cbind(), or else the weights."""
    total = 0.0
    for chunk in rows.chunks():
        frame = chunk.frame
        values = frame.values[rows.schema.responses[output]]
        y = np.asarray(values.data)
        mixed = (frame.usable & (y > 0) & (y < 1)).nonzero()[0]
        w = np.ones(len(mixed)) if frame.weights is None else frame.weights[mixed]
        y, n = y[mixed], w if frame.freq is None else w / frame.freq[mixed]
        n = n if values.trials is None else values.trials[mixed]
        choices = -np.log1p(n) - special.betaln(n * y + 1, n * (1 - y) + 1)
        total += w @ (choices / n - special.entr(y) - special.entr(1 - y))
    return total


def null_fit(rows: Rows, family: Family, constant: bool) -> tuple[Family, float]:
    """The family and the deviance of the offset, with or without a fitted constant."""
    if constant:
        layout = replace(_CONSTANT, offset=rows.layout.offset)
        (null,) = glm.solve(rows.map(partial(_constant_column, layout), layout), None, family)
        return null.family, null.deviance
    with np.errstate(all="ignore"):
        return family, rows.total(
            lambda b: float(b.w @ family.deviance_at(b.y[0], b.plus_offset(np.zeros(len(b)))))
        )


def _constant_column(layout: Layout, block: Block) -> Block:
    table = np.array([np.ones(len(block)), block.y[0]])
    return replace(block, layout=layout, table=table, codes=(), values=())


def ratio_tests(
    kind: int, fit: Fit, solution: GlmSolution, rows_under: Callable[[Design], Rows]
) -> pd.DataFrame:
    """What dropping each term adds to the deviance, by refitting. Any theta is held fixed."""
    check_choice("type", kind, (1, 2, 3))
    design, family = fit.design, solution.family
    if kind == 3:
        design = anova.sum_coded(fit)

    @cache
    def refit(dropped: frozenset[Term]) -> Floats:
        """The rank that is left, negated, and the deviance."""
        if not dropped and design is fit.design:
            smaller = solution
        elif (
            rows := rows_under(design.only(set(design.terms) - dropped))
        ).layout.width or design.absorbed:
            (smaller,) = glm.solve(rows, None, family)
        else:
            return np.array([0, null_fit(rows, family, constant=False)[1]])
        if kind == 3 and not dropped:
            anova.require_full_cells(design, smaller.span)
        return np.array([-smaller.rank, smaller.deviance])

    terms, (df, gain) = anova.shares(kind, design, refit, 2)
    gain = np.where(df > 0, np.maximum(gain, 0), 0.0)
    statistic = gain / np.where(df > 0, df, np.nan) / dispersion(solution, fit.df_resid, np.nan)
    df_within = fit.df_resid if family.fits_dispersion else np.inf
    table = pd.DataFrame({"df": df, "deviance": gain}, index=list(map(term_name, terms)))
    return with_tests(table, statistic, df, df_within)


def dispersion(solution: GlmSolution, df_resid: float, if_perfect: float = 0.0) -> float:
    if not solution.family.fits_dispersion:
        return 1.0
    if not df_resid:
        return np.nan
    return if_perfect if solution.perfect else solution.pearson_chi2 / df_resid


def with_tests(
    table: pd.DataFrame, f: Floats, df: Floats, df_within: Floats | float
) -> pd.DataFrame:
    """With F and its p-value, or with infinite `df_within`, χ² and its p-value."""
    name, statistic = ("chi2", f * df) if np.all(df_within == np.inf) else ("F", f)
    return table.assign(**{name: statistic, f"PR(>{name})": f_tail(f, df, df_within)})
