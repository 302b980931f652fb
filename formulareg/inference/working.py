"""A generalised linear model as least squares on its working rows, and its errors from those."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from formulareg.design.columns import Design
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.inference import robust
from formulareg.inference.fit import Fit
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.families import GAUSSIAN
from formulareg.numerics.rows import Fold, Merge, Rows, State
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.glm.newton import working_block
from formulareg.solvers.least_squares import LeastSquaresSolution


class WorkingRows(Rows):
    """The rows that are not separated, with a fit's working weights and response.

    They have the columns of any design that is made from the fit's variables.
    """

    def __init__(self, rows: DesignRows, output: int, fit: GlmSolution, design: Design) -> None:
        self.rows, self.output_index, self.fit = rows, output, fit
        self.schema = None if design is rows.schema.design else replace(rows.schema, design=design)
        self.layout = replace(design.layout, outputs=1, offset=False)
        self.in_memory = rows.in_memory

    @property
    def size(self) -> int:
        return self.total(len) if self.fit.n_separated else self.rows.size

    @property
    def nobs(self) -> int:
        return self.rows.nobs - self.fit.n_separated

    def _of_chunk(self, chunk: FrameRows) -> Iterator[Block]:
        fit, step = self.fit, chunk.layout.block_rows
        other = None if self.schema is None else chunk.under(self.schema)
        for chosen in (slice(at, at + step) for at in range(0, chunk.size, step)):
            own = chunk.take(chosen)
            block = own if other is None else other.take(chosen)
            if fit.separation is not None and not (stay := fit.separation.limits(own) == 0).all():
                own = own.take(remaining := stay.nonzero()[0])
                block = own if other is None else block.take(remaining)
            if len(own):
                base = fit.finite_predictor(replace(own, offset=None))
                terms = fit.family.derivatives(own.y[self.output_index], own.plus_offset(base))
                yield working_block(replace(block, layout=self.layout), terms, base)

    def blocks(self) -> Iterator[Block]:
        return (block for chunk in self.rows.chunks() for block in self._of_chunk(chunk))

    def take(self, rows: Ints | slice) -> Block:
        return concatenate(list(self.blocks())).take(rows)

    def head(self) -> Block:
        """The columns alone: where rows must stay on a cluster, a head holds no real row."""
        head = (self.rows if self.schema is None else self.rows.under(self.schema)).head()
        return replace(head.with_outputs(np.zeros((1, len(head)))), layout=self.layout, offset=None)

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        return self.rows.reduce_chunks(self._of_chunk, fold, merge)

    def on_worker(self, job: Callable[[], State]) -> State:
        return self.rows.on_worker(job)


def as_least_squares(solution: GlmSolution) -> LeastSquaresSolution:
    return LeastSquaresSolution(
        family=GAUSSIAN,
        coef=solution.coef,
        coef_remainder=solution.coef_remainder,
        span=solution.remaining_span,
        inverse=solution.inverse,
        ssr=solution.pearson_chi2,
        perfect=solution.perfect,
        centred_tss=None,
        effects=solution.effects,
        within=solution.within,
    )


def working_fit(rows: DesignRows, output: int, solution: GlmSolution) -> Fit:
    under, design = partial(WorkingRows, rows, output, solution), rows.schema.design
    return Fit.solved(design, under(design), as_least_squares(solution), under)


def uncertainty(fit: Fit, solution: GlmSolution, cov_type: str, lags: int | None) -> Uncertainty:
    """As R's summary and sandwich, on a working fit: z unless the dispersion is fitted."""
    fitted = solution.family.fits_dispersion
    if cov_type == "nonrobust" and not fitted:
        return Uncertainty(fit.solution.inverse, np.inf, "classical standard errors")
    errors = robust.uncertainty(fit, cov_type, lags)
    if cov_type != "cluster":
        return errors if fitted or cov_type == "DK" else replace(errors, df=np.inf)
    # Clusters get G / (G - 1) alone, which is inside the sandwich.
    return replace(errors, covariance=errors.covariance.scaled(1.0)) if fit.df_resid else errors


def without_runaways(errors: Uncertainty, solution: GlmSolution) -> Uncertainty:
    """With no variance for whatever separation moves."""
    if solution.separation is None:
        return errors
    unknown: Floats = solution.separation.mixture
    if (resting := errors.covariance.unsupported) is not None:
        unknown = unknown + resting * (np.abs(unknown).max() / np.abs(resting).max())
    return replace(errors, covariance=replace(errors.covariance, unsupported=unknown))
