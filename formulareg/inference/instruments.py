"""Tests of instruments: their strength, their agreement, and the need for them.

Each is a Wald test, under the fit's own errors, in a further least-squares fit to its rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space

from formulareg.design.columns import Coding, Design, Subterm
from formulareg.inference import robust
from formulareg.inference.fit import Fit
from formulareg.inference.hypotheses import MAX_JOINT, selector, wald_f
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import chi2_tail, f_tail

WEAK = 10.0  # Staiger and Stock's rule of thumb for a first-stage F.
FIRST_STAGE, CONDITIONAL = "First-stage F", "Conditional F"
OVERIDENTIFICATION, ENDOGENEITY = "Overidentification", "Endogeneity"
_FITTED = ("(first-stage fit)",)  # A term that no formula has.


@dataclass(frozen=True)
class InstrumentTest:
    test: str
    column: str  # The endogenous one that it is about, if any.
    statistic: float
    df: int
    df_resid: float  # NaN for χ².
    # Montiel Olea and Pflueger's effective F, which noise in a robust covariance cannot inflate.
    effective: float = np.nan

    @property
    def pvalue(self) -> float:
        if np.isnan(self.df_resid):
            return float(chi2_tail(self.statistic, self.df))
        return float(f_tail(self.statistic, self.df, self.df_resid))


def first_stage_design(design: Design) -> Design:
    """The controls, and then the instruments."""
    controls, added = design.only(set(design.terms) - set(design.endogenous)), design.instruments
    assert added is not None
    return _extended(controls, added)


def _extended(design: Design, added: Design) -> Design:
    terms, subterms = design.terms + added.terms, design.subterms + added.subterms
    return replace(design, terms=terms, levels=design.levels | added.levels, subterms=subterms)


def tests(fit: Fit, cov_type: str, lags: int | None) -> tuple[InstrumentTest, ...]:
    design, layout, aliased = fit.design, fit.design.layout, fit.solution.span.aliased
    assert layout.endogenous is not None and layout.instruments is not None
    endogenous = layout.endogenous[~aliased[layout.endogenous]]
    if not len(endogenous) or not fit.df_resid:
        return ()
    stages = [_on_instruments(fit, np.eye(1, layout.width, at)[0]) for at in endogenous]
    span = stages[0].solution.span
    columns = np.arange(len(span.aliased) - layout.instruments.width, len(span.aliased))
    columns, names = columns[~span.aliased[columns]], design.names[endogenous]

    def strength(test: str, name: str, stage: Fit, df: int) -> InstrumentTest:
        errors = robust.uncertainty(stage, cov_type, lags)
        contrasts, coef = selector(columns, len(span.aliased)), stage.solution.coef[columns]
        statistic, effective = wald_f(errors, contrasts, coef), np.nan
        if errors.testable and len(columns) <= MAX_JOINT:
            spread = np.trace(whitener @ errors.covariance.of_contrasts(contrasts) @ whitener.T)
            effective = np.sum((whitener @ coef) ** 2) / spread if spread > 0 else np.nan
        share = len(columns) / df
        return InstrumentTest(test, name, statistic * share, df, errors.df, effective * share)

    if len(columns) > MAX_JOINT:
        return tuple(InstrumentTest(FIRST_STAGE, n, np.nan, len(columns), np.nan) for n in names)
    inverse = stages[0].solution.inverse.of_contrasts(selector(columns, len(span.aliased)))
    scale = inverse.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(inverse * scale * scale[:, None])
    whitener = (vectors / np.sqrt(np.abs(values))).T * scale
    slopes = whitener @ np.array([stage.solution.coef[columns] for stage in stages]).T
    lengths = np.linalg.norm(slopes, axis=0)
    found = [strength(FIRST_STAGE, *pair, len(columns)) for pair in zip(names, stages, strict=True)]
    spare = len(columns) - len(endogenous)
    for at, name in enumerate(names if len(names) > 1 else ()):
        # Sanderson and Windmeijer: what the instruments explain beyond the other columns' fits.
        mixture, others = np.eye(1, layout.width, endogenous[at])[0], np.arange(len(names)) != at
        shared = np.linalg.lstsq((slopes / lengths)[:, others], slopes[:, at])[0]
        mixture[endogenous[others]] = -shared / lengths[others]
        found.append(strength(CONDITIONAL, name, _on_instruments(fit, mixture), spare + 1))
    if spare:
        unused = null_space((slopes / lengths).T).T @ whitener
        found.append(_overidentification(fit, unused, columns, cov_type, lags))
    fitted = np.array([stage.solution.coef[-layout.instruments.width :] for stage in stages])
    return (*found, _endogeneity(fit, fitted, cov_type, lags))


def _beside(fit: Fit, design: Design, carried: Design) -> Rows:
    """The rows under a design, whose blocks carry another's columns as their instruments."""
    return fit.rows_under(replace(design, instruments=carried)).less_offset()


def _plain(rows: Rows, change: Callable[[Block, Block], Block], design: Design) -> Rows:
    layout = design.layout

    def changed(block: Block) -> Block:
        assert block.instruments is not None
        return replace(change(block, block.instruments), layout=layout, instruments=None)

    return rows.map(changed, layout)


def _on_instruments(fit: Fit, mixture: Floats, of_y: float = 0.0) -> Fit:
    """The fit of X @ mixture + of_y * y on the controls and the instruments."""
    regressors = fit.design.without(absorbed=(), instruments=None)

    def change(block: Block, carried: Block) -> Block:
        return block.with_outputs(carried.dot(mixture) + of_y * block.y)

    def rows_under(design: Design) -> Rows:
        return _plain(_beside(fit, design, regressors), change, design)

    return Fit.of(first_stage_design(fit.design), rows_under)


def _overidentification(
    fit: Fit, unused: Floats, columns: Ints, cov_type: str, lags: int | None
) -> InstrumentTest:
    """Sargan's statistic, or with robust errors Hansen's J: do the instruments that the estimate
    has no use for explain its residuals? The covariance is that of the residuals themselves."""
    stage = _on_instruments(fit, -fit.solution.coef, 1.0)
    coef, effects = stage.solution.coef, fit.solution.effects
    null = replace(stage.solution, coef=0 * coef, coef_remainder=None, ssr=fit.solution.ssr)
    kind = "HC0" if cov_type.startswith("HC") else cov_type
    errors = robust.uncertainty(replace(stage, solution=null), kind, lags)
    contrasts = unused @ selector(columns, len(coef))
    wald = len(unused) * wald_f(errors, contrasts, contrasts @ coef) * errors.covariance.scale
    free = fit.rows.nobs - (0 if effects is None else effects.rank)
    if fit.solution.perfect or len(unused) + 1 > errors.df:
        wald = np.nan
    elif kind == "nonrobust":
        wald *= free / fit.solution.ssr
    else:  # Without a small-sample factor, but for what the absorbed levels take from residuals.
        wald *= 1 + 1 / errors.df if kind == "cluster" else free / fit.rows.nobs
    return InstrumentTest(OVERIDENTIFICATION, "", wald, len(unused), np.nan)


def _endogeneity(fit: Fit, slopes: Floats, cov_type: str, lags: int | None) -> InstrumentTest:
    """Wu and Hausman's F: do the first-stage fits add anything to plain least squares?"""
    instruments, count = fit.design.instruments, len(slopes)
    assert instruments is not None
    added = Design((_FITTED,), {}, (Subterm(_FITTED, (Coding(_FITTED[0], count),)),))

    def change(block: Block, carried: Block) -> Block:
        return replace(block, table=np.concatenate([block.dense, carried.dot(slopes), block.y]))

    def rows_under(design: Design) -> Rows:
        if _FITTED not in design.terms:
            return fit.rows_under(design)
        real = replace(design, terms=design.terms[:-1], subterms=design.subterms[:-1])
        return _plain(_beside(fit, real, instruments), change, design)

    larger = Fit.of(_extended(fit.design.without(instruments=None), added), rows_under)
    errors, span = robust.uncertainty(larger, cov_type, lags), larger.solution.span
    columns = len(span.aliased) - count + (~span.aliased[-count:]).nonzero()[0]
    statistic = wald_f(errors, selector(columns, len(span.aliased)), larger.solution.coef[columns])
    return InstrumentTest(ENDOGENEITY, "", statistic, len(columns), errors.df)
