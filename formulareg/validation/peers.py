"""Each method beside its counterpart. Where the peer only approximates, we compare objectives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import FormularegError
from formulareg.numerics.arrays import Floats
from formulareg.validation import bars, families, glm, least_squares, mixed
from formulareg.validation.comparison import TOLERANCE, Comparison
from formulareg.validation.design import PeerDesign

DESCENT_SLACK = {"squared": 1e-3, "huber": 1e-3, "absolute": 5e-3}  # What descent promises.
KNN_QUERIES = 2000


def compare_with_peer(result: Any, design: PeerDesign) -> Comparison:
    comparison = Comparison("scikit-learn" if result.model.method == "knn" else "statsmodels")
    comparison.equal("nobs", result.nobs, len(design.y))
    ours, layout = result.record.schema.design.names, design.ours.layout
    if not ours.equals(design.x.columns):
        comparison.judge("columns", len(ours), design.x.shape[1], agrees=False)
        comparison.notes.append("These data give other columns than the fit has.")
    elif result.record.solution.family.is_linear and (layout.absorbed or layout.instruments):
        bars.compare(result, design, comparison)
    else:
        _PEERS[result.model.method](result, bars.with_dummies(design), comparison)
    return comparison


def _objectives(
    result: Any,
    design: PeerDesign,
    comparison: Comparison,
    theirs: pd.Series,
    objective: Callable[[Floats, Floats], Any],
    reason: str,
    slack: float = TOLERANCE,
) -> float:
    """Both sets of coefficients on the peer's design: ours must do no worse. Returns ours."""
    x, params = design.x.to_numpy(), result.params
    for name, value in theirs.items():
        comparison.equal(f"params {name}", params[name], value, reason=reason)
    coefs = [each.reindex(params.index).fillna(0).to_numpy() for each in (params, theirs)]
    residuals = [design.y - x @ coef for coef in coefs]
    ours, peers = map(objective, residuals, coefs)
    rounding = 1e-12 * (np.abs(design.y) + np.abs(x) @ np.abs(coefs[0]))
    floor = objective(np.abs(residuals[0]) + rounding, coefs[0]) - objective(
        np.abs(residuals[0]), coefs[0]
    )
    comparison.judge("objective", ours, peers, ours <= peers * (1 + slack) + floor)
    mae = np.average(np.abs(residuals[0]), weights=design.weights)
    comparison.equal(
        "mae at our params", result.mae, mae, np.average(rounding, weights=design.weights)
    )
    comparison.notes.append(
        f"The objective agrees if ours is at most {slack:g} of it above theirs."
    )
    return ours


def _quantile_params(
    result: Any, design: PeerDesign, comparison: Comparison, q: float
) -> pd.Series:
    from statsmodels.regression.quantile_regression import QuantReg

    x, lengths = least_squares.independent_columns(result, design, comparison)
    size = np.abs(design.y).mean() or 1.0
    peer = QuantReg(design.y * design.weights / size, x.mul(design.weights, axis=0))
    return peer.fit(q).params * size / lengths


def _quantile(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    q, twice = getattr(result.model.options, "q", 0.5), 2 if result.model.method == "lad" else 1

    def objective(residuals: Floats, coef: Floats) -> Any:
        return twice * design.weights @ np.maximum(q * residuals, (q - 1) * residuals)

    theirs = _quantile_params(result, design, comparison, q)
    reason = "statsmodels only approximates the optimum, which need not be unique"
    ours = _objectives(result, design, comparison, theirs, objective, reason)
    floor = 1e-10 * float(design.weights @ np.abs(design.y))
    comparison.equal("objective as reported", result.objective, ours, floor)


def _descent(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    from statsmodels.regression.linear_model import WLS

    if not result.record.solution.family.is_linear:
        families.descent(result, design, comparison, DESCENT_SLACK["squared"])
        return
    loss, threshold = result.model.options.loss, result.record.solution.threshold or np.inf

    def objective(residuals: Floats, coef: Floats) -> Any:
        sizes = np.abs(residuals)
        clipped = np.minimum(sizes, threshold)
        return design.weights @ (sizes if loss == "absolute" else clipped * (2 * sizes - clipped))

    if loss == "absolute":
        theirs = _quantile_params(result, design, comparison, 0.5)
    else:
        x, lengths = least_squares.independent_columns(result, design, comparison)
        peer = WLS(design.y, x, weights=design.weights).fit()
        for _ in range(100 if threshold < np.inf else 0):  # Huber's loss, by reweighting.
            damping = threshold / np.maximum(np.abs(peer.resid), threshold)
            peer = WLS(design.y, x, weights=design.weights * damping).fit()
        theirs = peer.params / lengths
    reason = "gradient descent stops near the optimum, and statsmodels solves for it"
    _objectives(result, design, comparison, theirs, objective, reason, DESCENT_SLACK[loss])


def _scales(result: Any, design: PeerDesign, weights: Floats) -> tuple[Floats, Floats]:
    x = design.x.to_numpy()
    means = np.average(x, axis=0, weights=weights)
    spreads = np.sqrt(np.average((x - means) ** 2, axis=0, weights=weights))
    scaled = result.model.options.standardize & ~design.indicator & (np.ptp(x, axis=0) > 0)
    return means, np.where(scaled, spreads, 1.0)


def _penalised(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    from statsmodels.regression.linear_model import OLS

    shares, ratio = design.weights / design.weights.mean(), result.record.solution.l1_ratio
    intercept, (means, scales) = design.ours.layout.intercept, _scales(result, design, shares)
    slopes = slice(int(intercept), None)
    if not result.record.solution.family.is_linear:
        families.penalised(result, design, comparison, scales)
        return

    def objective(residuals: Floats, coef: Floats) -> Any:
        b = (coef * scales)[slopes]
        penalty = result.penalty * (ratio * np.abs(b).sum() + (1 - ratio) * b @ b / 2)
        return np.mean(shares * residuals**2) / 2 + penalty

    centre, roots = np.average(design.y, weights=shares) * intercept, np.sqrt(shares)
    x = ((design.x.to_numpy() - means * intercept) / scales * roots[:, None])[:, slopes]
    coef, varying = np.zeros(len(scales)), np.abs(x).max(axis=0, initial=0) > 0
    if varying.any():
        peer = OLS((design.y - centre) * roots, x[:, varying])
        fit = peer.fit_regularized(alpha=result.penalty, L1_wt=ratio, maxiter=500)
        coef[slopes][varying] = fit.params / scales[slopes][varying]
    coef[0] += (centre - means @ coef) * intercept
    reason = "statsmodels' coordinate descent stops near the optimum, which need not be unique"
    _objectives(result, design, comparison, pd.Series(coef, design.x.columns), objective, reason)


def _knn(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    try:
        from sklearn.neighbors import NearestNeighbors
    except ImportError:
        raise FormularegError(
            "KNN is validated against scikit-learn. Install it: pip install scikit-learn"
        ) from None
    options, k, count = result.model.options, result.k, len(design.y)
    means, scales = _scales(result, design, np.ones(count))
    points = (design.x.to_numpy() - means) / scales
    metric = (
        {"metric": options.metric} if isinstance(options.metric, str) else {"p": options.metric}
    )
    queries = np.unique(np.linspace(0, count - 1, KNN_QUERIES).astype(int))
    search = NearestNeighbors(algorithm="ball_tree", **metric).fit(points)
    distances, found = search.kneighbors(points[queries], min(k + 1, count))
    untied = (
        np.ones(len(queries), bool)
        if k >= count
        else distances[:, k] > distances[:, k - 1] * (1 + 1e-7)
    )
    near, weights = distances[:, :k], design.weights[found[:, :k]]
    if options.weighting == "distance":
        weights = weights * (near == 0)  # Each query is a training row, so it has an exact match.
    theirs = np.average(design.y[found[:, :k]], axis=1, weights=weights)
    ours = result.record.solution.predict(design.ours.less_offset().take(design.repeats[queries]))
    reason = "we share the last places among tied rows, and scikit-learn takes any of them"
    for label, rows, why in (("without ties", untied, ""), ("with ties", ~untied, reason)):
        if rows.any():
            worst = np.abs(ours - theirs)[rows].argmax()
            name = f"worst of {rows.sum():,} rows {label}"
            floor = 1e-12 * np.abs(design.y).max()
            comparison.equal(name, ours[rows][worst], theirs[rows][worst], floor, why)


_PEERS: dict[str, Callable[[Any, PeerDesign, Comparison], None]] = {
    **dict.fromkeys(["ols", "wls"], least_squares.compare),
    **dict.fromkeys(["lad", "quantile"], _quantile),
    **dict.fromkeys(["ridge", "lasso", "elastic_net"], _penalised),
    "glm": glm.compare,
    "gd": _descent,
    "knn": _knn,
    "mixed": mixed.compare,
}
