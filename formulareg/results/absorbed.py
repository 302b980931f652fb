"""Results of fits with absorbed factors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.bars import label
from formulareg.design.prediction import Measure
from formulareg.errors import DataError
from formulareg.inference import leverage, risk
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.report.document import Report
from formulareg.results.figures import figure
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.linear import InferentialResult, Linear

CONSERVATIVE = (
    "The absorbed factors overlap in a way that is too large to count exactly, so the residual "
    "degrees of freedom may be too few, and the errors too large by that much."
)


class Absorbing(InferentialResult[Linear]):
    _called = "fits with absorbed factors, as in 'y ~ x | group'"

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed factor's effects, by level.

        The first factor's include the constant. In the others, the first level is zero, and so is
        the first of any further set of levels that no row connects to the rest.
        """
        design, effects, found = self.record.schema.design, self._effects, {}
        for at, term in enumerate(design.absorbed):
            levels = [pd.Index(design.levels[name], tupleize_cols=False) for name in term]
            known, cells = effects.known[at][:-1], effects.cells[at]
            values = effects.values[at][:-1][known]
            if cells is None:
                found[label(term)] = pd.Series(values, levels[0][known].rename(label(term)))
                continue
            codes = np.unravel_index(cells[known], [len(each) for each in levels], order="F")
            index = pd.MultiIndex(levels, codes, names=[label((name,)) for name in term])
            found[label(term)] = pd.Series(values, index).iloc[np.lexsort(codes[::-1])]
        return found

    def summary(self) -> Report:
        report, absorbed = super().summary(), self.record.schema.design.absorbed
        sizes = (np.count_nonzero(known) - 1 for known in self._effects.known)
        shown = [f"{label(term)} ({size:,})" for term, size in zip(absorbed, sizes, strict=True)]
        return replace(report, figures=[[f"Absorbed: {', '.join(shown)}"], *report.figures])

    @property
    def caveats(self) -> list[str]:
        return super().caveats + [CONSERVATIVE] * (not self._effects.exact)

    @property
    def _effects(self) -> FixedEffects:
        assert self._solution.effects is not None
        return self._solution.effects

    def _notes(self) -> tuple[str, ...]:
        return super()._notes() + (CONSERVATIVE,) * (not self._effects.exact)

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        terms = (":".join(term) for term in self.record.schema.design.absorbed)
        raise DataError(
            f"A {interval} interval needs every level's error, which absorbing does not give. "
            f"Write + {' + '.join(terms)} among the terms instead."
        )


class AbsorbedResult(Absorbing[Any], LeastSquaresResult):
    _called = "least squares with absorbed factors, as in 'y ~ x | group'"

    @figure("Within R²", row=3)
    def rsquared_within(self) -> float:
        """The share that the terms explain of what the absorbed factors leave."""
        total = self._solution.within_tss
        return risk.share_explained(self.ssr if self._solution.span.rank else total, total)

    @property
    def loo_mse(self) -> float:
        """The leave-one-out MSE. It needs every row's leverage, so it is not saved."""
        fit = self._fit
        return leverage.loo_mse(fit.rows, fit.with_leverages())

    def _tested(self) -> tuple[int, None]:
        return self._solution.span.rank, None

    def _fit_figures(self) -> list[str]:
        first, *others = super()._fit_figures()
        return [first, *self._shown("rsquared_within"), *others]
