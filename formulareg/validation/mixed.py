"""A mixed model beside statsmodels' MixedLM, and beside the dense multivariate normal.

MixedLM's optimiser is rough, and it has no weights. So the verdict rests on the likelihood: ours
must be what the dense formula gives at our variances, and no worse than theirs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from formulareg.errors import DataError, others_unheard
from formulareg.numerics.arrays import Floats, sparse
from formulareg.numerics.blocks import Block
from formulareg.validation.comparison import TOLERANCE, Comparison
from formulareg.validation.design import PeerDesign

MAX_LINKED_ROWS = 8000  # Their covariance is a dense matrix.
MAX_PEER_EFFECTS = 300  # Besides the first grouping's. MixedLM takes minutes over more.
ROUGH = "statsmodels stops near the optimum, and takes its errors from the joint Hessian"


def compare(result: Any, design: PeerDesign, comparison: Comparison) -> None:
    block = design.ours.take(design.repeats)
    names = [each.columns for each in block.layout.random]
    if names != [tuple(each.columns) for each in result.cov_re.values()]:
        comparison.judge("random columns", len(result.cov_re), len(names), agrees=False)
        return
    x = design.x.loc[:, result.params.notna().to_numpy()]
    linked = _linked_rows(block)
    coef, errors, llf = _dense(result, design, x.to_numpy(), block, linked)
    for name, value, error in zip(x.columns, coef, errors, strict=True):
        floor = TOLERANCE * error
        comparison.equal(f"params {name} at our variances", result.params[name], value, floor)
        comparison.equal(f"bse {name} at our variances", result.bse[name], error)
    comparison.equal("llf at our variances", result.llf, llf, TOLERANCE)
    comparison.notes.append("The figures at our variances are those of the dense normal density.")
    if isinstance(peer := _peer(result, design, x, block, linked), str):
        comparison.notes.append(f"statsmodels could not check the optimum: {peer}.")
        return
    slack = TOLERANCE * max(abs(llf), 1)
    comparison.judge(
        "llf, no lower than theirs", result.llf, peer.llf, result.llf >= peer.llf - slack
    )
    for name in x.columns:
        comparison.equal(f"params {name}", result.params[name], peer.fe_params[name], reason=ROUGH)
        comparison.equal(f"bse {name}", result.bse[name], peer.bse_fe[name], reason=ROUGH)
    comparison.equal("scale", result.scale, peer.scale, reason=ROUGH)


def _linked_rows(block: Block) -> list[np.ndarray]:
    """The sets of rows that are independent of all others."""
    from scipy.sparse.csgraph import connected_components

    count, first = len(block), block.random[0].groups
    starts = np.cumsum([0, *(each.levels for each in block.layout.random)])
    ends = np.concatenate(
        [at + each.groups for at, each in zip(starts, block.random, strict=False)]
    )
    edges = np.ones(len(ends)), (np.tile(first, len(block.random)), ends)
    labels = connected_components(sparse().csr_array(edges, shape=(starts[-1],) * 2))[1][first]
    linked = list(pd.Series(np.arange(count)).groupby(labels).indices.values())
    if (most := max(map(len, linked))) > MAX_LINKED_ROWS:
        raise DataError(
            f"The groups link {most:,} rows, and the dense covariance that checks the fit takes at "
            f"most {MAX_LINKED_ROWS:,}. Fit and validate a sample of the rows."
        )
    return linked


def _dense(
    result: Any, design: PeerDesign, x: Floats, block: Block, linked: list[np.ndarray]
) -> tuple[Floats, Floats, float]:
    """Generalised least squares at our variances: coefficients, errors and log-likelihood."""
    table, log_determinant = np.column_stack([x, design.y]), 0.0
    covariances = [each.to_numpy() for each in result.cov_re.values()]
    for rows in linked:
        variance = np.diag(result.scale / design.weights[rows])
        for (groups, columns), covariance in zip(block.random, covariances, strict=True):
            same = groups[rows, None] == groups[rows]
            variance += same * (columns[:, rows].T @ covariance @ columns[:, rows])
        lower = linalg.cholesky(variance, lower=True)
        table[rows] = linalg.solve_triangular(lower, table[rows], lower=True)
        log_determinant += 2 * np.log(lower.diagonal()).sum()
    upper, count = np.asarray(np.linalg.qr(table, mode="r")), len(table)
    inverse = linalg.solve_triangular(upper[:-1, :-1], np.eye(x.shape[1]))
    if result.model.options.reml:
        log_determinant += 2 * np.log(np.abs(upper.diagonal()[:-1])).sum()
        count -= x.shape[1]
    llf = -(log_determinant + upper[-1, -1] ** 2 + count * np.log(2 * np.pi)) / 2
    return inverse @ upper[:-1, -1], np.linalg.norm(inverse, axis=1), float(llf)


def _peer(
    result: Any, design: PeerDesign, x: pd.DataFrame, block: Block, linked: list[np.ndarray]
) -> Any:
    """MixedLM's fit, or the reason why there is none.

    It has one correlated term, for groups that are independent. Any others are variance components.
    """
    from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

    if (design.weights != 1).any():
        return "MixedLM takes no weights"
    outer, correlated, components = np.empty(len(block), int), None, []
    for label, rows in enumerate(linked):
        outer[rows] = label
    for grouping, (groups, columns) in zip(block.layout.random, block.random, strict=True):
        for term in grouping.terms:
            if correlated is None and len(np.unique(groups)) == len(linked):
                correlated = columns[term].T
            elif term.stop - term.start > 1:
                return "MixedLM correlates only the effects of the outermost groups"
            else:
                components.append((groups, columns[term.start]))
    if (
        max(sum(len(np.unique(g[rows])) for g, _ in components) for rows in linked)
        > MAX_PEER_EFFECTS
    ):
        return "MixedLM is too slow for so many crossed levels"
    matrices = [
        [(groups[rows, None] == np.unique(groups[rows])) * column[rows, None] for rows in linked]
        for groups, column in components
    ]
    labels = [[list(map(str, range(each.shape[1]))) for each in own] for own in matrices]
    spec = VCSpec(list(map(str, range(len(matrices)))), labels, matrices) if matrices else None
    try:
        with others_unheard():  # Importing statsmodels has turned its warnings on again.
            model = MixedLM(pd.Series(design.y), x, outer, correlated, spec)
            peer = model.fit(reml=result.model.options.reml)
    except (np.linalg.LinAlgError, ValueError) as error:
        return f"MixedLM failed ({error})"
    return peer if np.isfinite(peer.llf) else "MixedLM gave no finite likelihood"
