"""Absorbed factors beside their dummies, and two stages beside statsmodels' IV2SLS."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats, Ints
from formulareg.validation import least_squares
from formulareg.validation.comparison import Comparison
from formulareg.validation.design import MAX_CELLS, PeerDesign

INDEPENDENT = 1e-9  # Of a column of unit length, what the others must leave.


def with_dummies(design: PeerDesign) -> PeerDesign:
    """The design with independent dummies that span any absorbed factors."""
    if not design.ours.layout.absorbed:
        return design
    codes = [pd.factorize(each)[0] for each in design.ours.take(design.repeats).cells]
    if len(design.y) * (levels := sum(each.max() + 1 for each in codes)) > MAX_CELLS:
        raise DataError(
            f"statsmodels would need {levels:,} dense dummies of {len(design.y):,} rows, past the "
            f"limit of {MAX_CELLS:,} cells. Fit and validate a sample of the levels."
        )
    dummies = np.hstack([pd.get_dummies(each, dtype=float) for each in codes])
    named = pd.DataFrame(dummies[:, independent(dummies)]).add_prefix("(absorbed) ")
    return replace(design, x=pd.concat([design.x, named], axis=1))


def independent(matrix: Floats) -> Ints:
    """Columns that span them all."""
    lengths = np.linalg.norm(matrix, axis=0)
    upper, order = qr(matrix / np.where(lengths > 0, lengths, 1), mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > INDEPENDENT)])


def compare(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    from statsmodels.sandbox.regression.gmm import IV2SLS

    x, lengths = least_squares.independent_columns(result, with_dummies(design), comparison)
    names, block = x.columns.intersection(design.x.columns), design.ours.take(slice(None))
    y, weights, columns = design.y, design.weights, x.to_numpy()
    if block.instruments is not None:
        controls = x.drop(columns=design.x.columns[block.layout.endogenous], errors="ignore")
        z = np.hstack([controls, block.instruments.to_dense()[design.repeats]])
        root = np.sqrt(weights)[:, None]
        z = z[:, independent(z)] * root
        z /= np.linalg.norm(z, axis=0)
        coef = (stages := IV2SLS(y * root[:, 0], columns * root, z).fit()).params
        # IV2SLS has no robust errors. This regression has its coefficients and residuals.
        columns, residuals = stages.exog_hat / root, y - columns @ coef
        y = columns @ coef + residuals
    peer = least_squares.peer_fit(result, design, y, columns)
    errors = result.bse.reindex(x.columns).to_numpy() * lengths
    reason = least_squares.recounted(result, errors, peer)
    effects, size = result.record.solution.effects, np.sqrt(weights @ y**2)
    counted = "" if effects is None or effects.exact else "our degrees of freedom are conservative"
    if result.record.solution.perfect:
        counted = "the fit is perfect, so statsmodels makes these of rounding noise"
    for at, name in enumerate(names):
        floor = 1e-11 * size / lengths[at]
        comparison.equal(
            f"params {name}", result.params[name], peer.params[at] / lengths[at], floor
        )
        why = "this is undefined here, as the fit's notes say" * bool(np.isnan(errors[at]))
        theirs = peer.bse[at] / lengths[at]
        comparison.equal(f"bse {name}", result.bse[name], theirs, 0.0, why or reason or counted)
    for figure in ("df_resid", "ssr", *["llf", "rsquared"] * (block.instruments is None)):
        comparison.equal(figure, getattr(result, figure), getattr(peer, figure), 0.0, counted)
