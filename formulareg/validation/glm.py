"""A generalised linear model beside statsmodels' GLM."""

from __future__ import annotations

from typing import Any

import numpy as np

from formulareg.inference.leverage import ALONE
from formulareg.numerics.families import Binomial, Family, NegativeBinomial, Tweedie
from formulareg.recipe import SERIAL
from formulareg.validation import bars, least_squares
from formulareg.validation.comparison import Comparison
from formulareg.validation.design import PeerDesign
from formulareg.validation.least_squares import follow_time

_LINKS = {"logit": "Logit", "probit": "Probit", "cloglog": "CLogLog", "inverse": "InversePower"}
_WEIGHTED = "with weights our likelihood is R's, and statsmodels defines another"
_GAMMA = "our likelihood takes the dispersion from the deviance, as R's does"
_SINGLETONS = "our robust errors leave out the rows that have a coefficient to themselves"
_SEPARATED = "statsmodels stops somewhere on the way to infinity"


def peer_family(family: Family) -> Any:
    from statsmodels.genmod import families

    link = getattr(families.links, _LINKS.get(family.link, "Log"))()
    if isinstance(family, Binomial):
        return families.Binomial(link)
    if isinstance(family, NegativeBinomial):
        alpha = 1 / (family.theta or np.inf)
        return families.NegativeBinomial(link, alpha) if alpha else families.Poisson(link)
    if not isinstance(family, Tweedie):
        return families.Gaussian(link)
    named = {1: families.Poisson, 2: families.Gamma}.get(family.power)  # type: ignore[call-overload]
    return named(link) if named else families.Tweedie(link, var_power=family.power)


def compare(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    from statsmodels.genmod.generalized_linear_model import GLM

    solution, family = result.record.solution, result.record.solution.family
    if family.is_linear:
        least_squares.compare(result, design, comparison)
        return
    block = design.ours.take(design.repeats)
    offset, kept = block.plus_offset(np.zeros(len(block))), np.ones(len(block), dtype=bool)
    x, lengths = least_squares.independent_columns(result, design, comparison)

    def peer(columns: Any, rows: Any) -> Any:
        given = {"offset": offset[rows], "var_weights": design.weights[rows]}
        model = GLM(design.y[rows], x.loc[rows, columns], peer_family(family), **given)
        scale = "X2" if family.fits_dispersion else 1.0
        return model.fit(scale=scale, tol=1e-13, tol_criterion="params", maxiter=100)

    if solution.separation is not None:
        whole, kept = peer(x.columns, kept), solution.separation.limits(block) == 0
        comparison.equal("deviance of all rows", result.deviance, whole.deviance, 1e-6)
        comparison.notes.append(
            f"There is separation, and {_SEPARATED}. Its other figures are of the remaining rows."
        )
    columns = x.columns.difference(result.record.names[solution.remaining_span.aliased], False)
    dummies = columns.difference(result.record.names, False)  # Of any absorbed factors.
    spare = dummies.delete(bars.independent(x.loc[kept, dummies].to_numpy()))
    theirs = peer(columns := columns.difference(spare, False), kept)
    units = dict(zip(x.columns, np.asarray(lengths), strict=True))
    errors, reason = _errors(result, design, theirs, kept)
    for place, name in enumerate(columns):
        if np.isfinite(result.params.get(name, np.nan)):
            floor = 1e-7 * np.nan_to_num(theirs.bse[name]) / units[name]
            comparison.equal(
                f"params {name}", result.params[name], theirs.params[name] / units[name], floor
            )
            if errors is not None and not np.isnan(result.bse[name]):
                comparison.equal(
                    f"bse {name}", result.bse[name], errors[place] / units[name], floor, reason
                )
    for name in ("deviance", "pearson_chi2", "df_resid", "scale"):
        comparison.equal(name, getattr(result, name), getattr(theirs, name), 1e-12)
    if family.has_likelihood and family.name != "gaussian":
        reason = _GAMMA if family.name == "gamma" else _WEIGHTED * bool((design.weights != 1).any())
        comparison.equal("llf", result.llf, theirs.llf, 1e-12, reason)
    if solution.theta_error is not None:
        _theta(result, design, theirs, kept, comparison)


def _errors(result: Any, design: PeerDesign, theirs: Any, kept: Any) -> tuple[Any, str]:
    """statsmodels' errors for least squares on its own working rows, which are R's sandwich."""
    from statsmodels.regression.linear_model import OLS

    if result.cov_type == "nonrobust":
        return np.asarray(theirs.bse), ""
    model, cov_type = theirs.model, result.cov_type
    roots = np.sqrt(model.family.weights(theirs.mu) * model.var_weights)
    working = (model.endog - theirs.mu) * model.family.link.deriv(theirs.mu) * roots
    fit = OLS(working, model.exog * roots[:, None]).fit()
    reason = _SINGLETONS * bool((fit.get_influence().hat_matrix_diag > 1 - ALONE).any())
    if cov_type == "cluster":
        from statsmodels.stats.sandwich_covariance import cov_cluster

        ways = [each[kept] for each in design.clusters]
        ways += [ways[0] * (ways[1].max() + 1) + ways[1]] if ways[1:] else []
        total: Any = 0
        for sign, way in zip((1, 1, -1), ways, strict=False):
            distinct, codes = np.unique(way, return_inverse=True)
            total += sign * cov_cluster(fit, codes, False) * len(distinct) / (len(distinct) - 1)
        return np.sqrt(total.diagonal()), reason
    if cov_type in SERIAL:
        follow_time(fit, result, design.ours.take(design.repeats[kept]))
        return np.sqrt(np.diag(fit.cov_params())), reason
    return fit.get_robustcov_results(cov_type).bse, reason


def _theta(result: Any, design: PeerDesign, theirs: Any, kept: Any, comparison: Comparison) -> None:
    """Under statsmodels' likelihood, no theta near ours may do better."""
    from statsmodels.genmod.families import NegativeBinomial as Peer

    alphas = [1e-4] if result.theta == np.inf else np.array([0.999, 1.001]) / result.theta
    y, weights = design.y[kept], design.weights[kept]
    best = max(Peer(alpha=alpha).loglike(y, theirs.mu, weights) for alpha in alphas)
    comparison.judge(
        "llf at a nearby theta", result.llf, best, result.llf >= best - 1e-9 * abs(best)
    )
