"""Penalised fits and descent with a family, beside statsmodels' GLM."""

from __future__ import annotations

from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.validation import least_squares
from formulareg.validation.comparison import TOLERANCE, Comparison
from formulareg.validation.design import PeerDesign
from formulareg.validation.glm import peer_family


def _peer(result: Any, design: PeerDesign, x: Any) -> Any:
    from statsmodels.genmod.generalized_linear_model import GLM

    block = design.ours.take(design.repeats)
    offset, family = block.plus_offset(np.zeros(len(block))), result.record.solution.family
    return GLM(design.y, x, peer_family(family), offset=offset, var_weights=design.weights)


def _deviance(result: Any, design: PeerDesign, comparison: Comparison) -> tuple[Any, float]:
    """The peer on the whole design, and its deviance at our coefficients."""
    peer = _peer(result, design, design.x.to_numpy())
    means = peer.predict(result.params.fillna(0).to_numpy())
    deviance = float(peer.family.deviance(design.y, means, design.weights))
    comparison.equal("deviance at our params", result.deviance, deviance, 1e-10)
    return peer, deviance


def descent(result: Any, design: PeerDesign, comparison: Comparison, slack: float) -> None:
    x, lengths = least_squares.independent_columns(result, design, comparison)
    theirs, ours = _peer(result, design, x).fit(tol=1e-12), _deviance(result, design, comparison)[1]
    reason = "gradient descent stops near the optimum, and statsmodels solves for it"
    for name, value in (theirs.params / lengths).items():
        comparison.equal(f"params {name}", result.params[name], value, reason=reason)
    least = theirs.deviance
    comparison.judge("objective", ours, least, ours <= least * (1 + slack) + 1e-10)
    comparison.notes.append(
        f"The objective agrees if ours is at most {slack:g} of it above theirs."
    )


def penalised(result: Any, design: PeerDesign, comparison: Comparison, scales: Floats) -> None:
    """The conditions of an optimum, under statsmodels' score, which are exact where its own
    penalised fit is only near."""
    peer, coef = _deviance(result, design, comparison)[0], result.params.fillna(0).to_numpy()
    factors = peer.score_factor(coef, scale=1.0) / design.weights.sum()
    gradient, sizes = factors @ peer.exog / scales, np.abs(factors) @ np.abs(peer.exog) / scales
    ratio, scaled = result.record.solution.l1_ratio, coef * scales
    penalties = result.penalty * (np.arange(len(coef)) >= design.ours.layout.intercept)
    pulls = penalties * (ratio * np.sign(coef) + (1 - ratio) * scaled)
    pulls = np.where(coef, pulls, np.clip(gradient, -penalties * ratio, penalties * ratio))
    for name, ours, theirs, size in zip(design.x.columns, pulls, gradient, sizes, strict=True):
        comparison.equal(f"score {name}", ours, theirs, TOLERANCE * 1e-2 * size + 1e-14)
    comparison.notes.append(
        "At the optimum each score of statsmodels' likelihood equals the slope of our penalty."
    )
