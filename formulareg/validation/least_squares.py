"""Least squares beside statsmodels' WLS."""

from __future__ import annotations

from typing import Any

import numpy as np

from formulareg.errors import DataError, others_unheard
from formulareg.inference.leverage import ALONE
from formulareg.inference.serial import TimeOrder, newey_west_lags
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.blocks import Block
from formulareg.recipe import SERIAL
from formulareg.results.least_squares import LeastSquaresResult, RobustResult
from formulareg.validation.comparison import TOLERANCE, Comparison
from formulareg.validation.design import PeerDesign

_FROM_RESIDUALS = "ssr scale sigma2_mle mse mae loo_mse llf aic bic fvalue f_pvalue".split()
_FROM_ERRORS = "bse tvalues pvalues lower upper fvalue f_pvalue".split()
_UNITLESS_FLOOR = 1e-9


def independent_columns(
    result: Any, design: PeerDesign, comparison: Comparison
) -> tuple[Any, Floats]:
    """The columns that have coefficients, at unit length for the peer's sake, and their lengths."""
    x = design.x.drop(columns=result.aliased, errors="ignore")
    if result.aliased:
        comparison.notes.append(
            "The aliased columns were left out, since statsmodels would spread a coefficient "
            "over them. The row 'aliased' checks that the others span them."
        )
    lengths = np.sqrt(design.weights @ x.to_numpy() ** 2)
    lengths[lengths == 0] = 1
    x = x / lengths
    if result.aliased:
        left_out = design.x.drop(columns=x.columns).to_numpy()
        remains = left_out - x.to_numpy() @ np.linalg.lstsq(x, left_out)[0]
        spanned = np.linalg.norm(remains, axis=0) <= 1e-7 * np.linalg.norm(left_out, axis=0)
        comparison.equal("aliased", len(result.aliased), spanned.sum())
    return x, lengths


def compare(result: LeastSquaresResult, design: PeerDesign, comparison: Comparison) -> None:
    x, lengths = independent_columns(result, design, comparison)
    y, weights = design.y, design.weights
    peer = peer_fit(result, design, y, x)
    singular = peer.model.wexog_singular_values
    condition = singular.max() / max(singular.min(), EPSILON**2)
    # statsmodels forms the sandwich from the explicit inverse, which squares the condition.
    loss = 1e3 * EPSILON * condition ** (1 if result.cov_type == "nonrobust" else 2)
    size, perfect = np.sqrt(weights @ y**2), result.record.solution.perfect
    loss *= 1 if perfect else max(1, 1e-3 * size / np.sqrt(result.ssr))

    errors = result.bse.reindex(x.columns)
    counted = recounted(result, errors.to_numpy() * lengths, peer)
    untestable = set(errors.index[errors == 0])
    # How far rounding moves a coefficient of statsmodels', however small that coefficient is.
    wobble = 10 * EPSILON * condition * size / lengths

    def add(name: str, ours: float, theirs: float, floor: float, noise: float = 0.0) -> None:
        figure, _, column = name.partition(" ")
        from_residuals = figure != "params" if column else figure in _FROM_RESIDUALS
        reason = ""
        if perfect and from_residuals:
            reason = "the fit is perfect, so statsmodels makes these of rounding noise"
        elif np.isnan(ours) and from_residuals:
            reason = "these are undefined here, as the fit's notes say, and we give NaN"
        elif figure in _FROM_ERRORS and counted:
            reason = counted
        elif from_residuals and column in untestable:
            reason = "this robust variance is zero, and statsmodels shows its rounding"
        elif name in ("fvalue", "f_pvalue") and np.isnan(theirs):
            reason = "statsmodels has no robust F test where the constant is not a column"
        elif "rsquared" in name and np.isnan(ours):
            reason = "R² is undefined here, and statsmodels divides by rounding noise"
        elif abs(ours - theirs) <= noise + loss * max(abs(ours), floor / _UNITLESS_FLOOR):
            reason = (
                f"rounding limits statsmodels on this design (condition number {condition:.0e})"
            )
        comparison.equal(name, ours, theirs, floor, reason)

    bounds, peer_bounds = result.conf_int(), np.asarray(peer.conf_int())
    by_column = {
        "params": (result.params, peer.params / lengths),
        "bse": (result.bse, peer.bse / lengths),
        "tvalues": (result.tvalues, peer.tvalues),
        "pvalues": (result.pvalues, peer.pvalues),
        "lower": (bounds[0], peer_bounds[:, 0] / lengths),
        "upper": (bounds[1], peer_bounds[:, 1] / lengths),
    }
    for figure, (ours, theirs) in by_column.items():
        floors = (
            np.full(len(lengths), _UNITLESS_FLOOR) if "values" in figure else 1e-13 * size / lengths
        )
        noises = wobble / errors.where(errors > 0, np.inf) if "values" in figure else wobble
        rows = ours.reindex(x.columns), theirs, floors, noises * (figure != "bse")
        for name, *numbers in zip(x.columns, *rows, strict=True):
            add(f"{figure} {name}", *numbers)
    for figure, theirs in _figures(peer, weights).items():
        in_units = figure in _FROM_RESIDUALS[:6]
        add(figure, getattr(result, figure), theirs, 0.0 if in_units else _UNITLESS_FLOOR)


def peer_fit(result: LeastSquaresResult, design: PeerDesign, y: Floats, x: Any) -> Any:
    from statsmodels.regression.linear_model import WLS

    peer = WLS(y, x, weights=design.weights).fit(use_t=True, **_covariance(result, design))
    if result.cov_type in SERIAL:
        follow_time(peer, result, design.ours.take(design.repeats))
    return peer


def recounted(result: LeastSquaresResult, errors: Floats, peer: Any) -> str:
    """Why robust errors differ, if statsmodels' sandwich gives ours under our own counts."""
    kind, theirs, known = result.cov_type, np.asarray(peer.bse), errors > 0
    leverage = np.einsum("ij,ji->i", peer.model.wexog, peer.model.pinv_wexog)
    if kind in ("HC2", "HC3") and (lone := leverage > 1 - ALONE).any():
        inflated = peer.wresid / np.where(lone, np.inf, 1 - leverage) ** (0.5 + (kind == "HC3") / 2)
        theirs = np.linalg.norm(peer.model.pinv_wexog * np.asarray(inflated), axis=1)
        reason = "statsmodels divides by zero at a row of leverage 1, and we leave that row out"
    elif kind in ("HC1", "cluster"):
        uncertainty, rows = result.uncertainty, peer.nobs - (kind == "cluster")
        factor = uncertainty.covariance.scale * peer.df_resid / rows
        if kind == "cluster":
            counts = (uncertainty.df, peer.df_resid_inference)
            factor *= (1 + 1 / counts[0]) / (1 + 1 / counts[1])
        theirs = theirs * np.sqrt(factor)
        reason = (
            "as in fixest, our small-sample factor counts neither singletons nor the factors "
            "that are nested in the clusters"
        )
    else:
        return ""
    changed = not np.allclose(theirs, peer.bse, rtol=1e-12, atol=0)
    explained = np.allclose(errors[known], theirs[known], rtol=TOLERANCE, atol=0)
    return reason if changed and explained else ""


def _covariance(result: LeastSquaresResult, design: PeerDesign) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if result.cov_type == "CR2":
        raise DataError("statsmodels has no CR2 errors. Validate result.with_cov('cluster').")
    if result.cov_type == "cluster":
        settings = {"groups": np.column_stack(design.clusters).squeeze()}
    elif result.cov_type in SERIAL:
        return {"cov_type": "HC0"}  # Until `follow_time`.
    return {"cov_type": result.cov_type, "cov_kwds": settings}


def follow_time(peer: Any, result: RobustResult[Any], block: Block) -> None:
    """statsmodels' kernel takes one series without gaps, so its scores are laid out as one."""
    from statsmodels.stats.sandwich_covariance import S_hac_simple

    order = TimeOrder.of(len(block), block.time, None if result.cov_type == "DK" else block.panel)
    lags = newey_west_lags(order.periods, result.model.lags)
    places, scores = order.places(lags), peer.model.wexog * np.asarray(peer.wresid)[:, None]
    series = np.zeros((places[-1] + 1, scores.shape[1]))
    np.add.at(series, places, scores[order.rows])
    bread = np.asarray(peer.normalized_cov_params)
    peer._results.cov_params_default = bread @ S_hac_simple(series, lags) @ bread
    if result.cov_type == "DK":
        peer._results.df_resid_inference = order.periods - 1


def _figures(peer: Any, weights: Floats) -> dict[str, float]:
    residuals = np.asarray(peer.resid)
    leverage = np.einsum("ij,ji->i", peer.model.wexog, peer.model.pinv_wexog)
    figures = {
        name: getattr(peer, name) for name in ("df_model", "df_resid", "rsquared", "rsquared_adj")
    }
    try:
        with others_unheard():  # Of a singular covariance, which our own notes explain.
            figures |= {"fvalue": np.squeeze(peer.fvalue), "f_pvalue": np.squeeze(peer.f_pvalue)}
    except (ValueError, np.linalg.LinAlgError):
        figures |= {"fvalue": np.nan, "f_pvalue": np.nan}
    figures |= {name: getattr(peer, name) for name in ("llf", "aic", "bic", "ssr", "scale")}
    return figures | {
        "sigma2_mle": peer.ssr / peer.nobs,
        "mse": np.average(residuals**2, weights=weights),
        "mae": np.average(np.abs(residuals), weights=weights),
        "loo_mse": np.average((residuals / (1 - leverage)) ** 2, weights=weights),
    }
