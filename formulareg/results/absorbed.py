"""Results of fits with absorbed factors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.bars import label, needs_dummies
from formulareg.design.prediction import Measure
from formulareg.inference import leverage, risk
from formulareg.inference.residuals import has_shares
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.families import Binomial
from formulareg.report.document import Report
from formulareg.results.figures import fact, figure
from formulareg.results.glm import GaussianResult, GlmResult
from formulareg.results.inferential import InferentialResult
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.linear import Linear
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.glm.absorbed_separation import LevelSeparation

# With T trials for each absorbed effect, a binomial's coefficients are too large by about 1 / T.
FEW_TRIALS = 30
CONSERVATIVE = (
    "The absorbed factors overlap in a way that is too large to count exactly, so the residual "
    "degrees of freedom may be too few, and the errors too large by that much."
)


class Absorbing(InferentialResult[Linear]):
    _called = "fits with absorbed factors, as in 'y ~ x | group'"
    _predicts_by_formula = False

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed factor's effects, by level.

        The first factor's include the constant. In the others, the first level is zero, and so is
        the first of any further set of levels that no row connects to the rest.
        """
        design, effects, found = self.record.schema.design, self._effects, {}
        for at, term in enumerate(design.absorbed):
            levels = [pd.Index(design.levels[name], tupleize_cols=False) for name in term]
            (values, known), cells = self._by_cell(at), effects.cells[at]
            values = values[known]
            if cells is None:
                found[label(term)] = pd.Series(values, levels[0][known].rename(label(term)))
                continue
            codes = np.unravel_index(cells[known], [len(each) for each in levels], order="F")
            index = pd.MultiIndex(levels, codes, names=[label((name,)) for name in term])
            found[label(term)] = pd.Series(values, index).iloc[np.lexsort(codes[::-1])]
        return found

    def summary(self) -> Report:
        report, absorbed = super().summary(), self.record.schema.design.absorbed
        sizes = (np.count_nonzero(self._by_cell(at)[1]) for at in range(len(absorbed)))
        shown = [f"{label(term)} ({size:,})" for term, size in zip(absorbed, sizes, strict=True)]
        return replace(report, figures=[[f"Absorbed: {', '.join(shown)}"], *report.figures])

    @property
    def caveats(self) -> list[str]:
        return super().caveats + [CONSERVATIVE] * (not self._effects.exact)

    @property
    def _effects(self) -> FixedEffects:
        assert self._solution.effects is not None
        return self._solution.effects

    def _by_cell(self, factor: int) -> tuple[Floats, Bools]:
        """Each cell's effect, and whether it has one."""
        return self._effects.values[factor][:-1], self._effects.known[factor][:-1]

    def _notes(self) -> tuple[str, ...]:
        return super()._notes() + (CONSERVATIVE,) * (not self._effects.exact)

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        raise needs_dummies(f"A {interval} interval needs", self.record.schema.design.absorbed)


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


class AbsorbedGaussianResult(AbsorbedResult, GaussianResult):
    pass


class AbsorbedGlmResult(Absorbing[GlmSolution], GlmResult):
    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self._bias()]

    def _by_cell(self, factor: int) -> tuple[Floats, Bools]:
        values, known = super()._by_cell(factor)
        if not isinstance(separation := self._solution.separation, LevelSeparation):
            return values, known
        limits = separation.level_limits(factor)
        return values + limits, known | (limits != 0)

    @fact
    def _trials(self) -> float:
        """Of the rows that are not separated. Weights are trials where the responses are shares."""
        rows, solution = self.record.rows, self._solution
        if not (isinstance(self._family, Binomial) and has_shares(rows)):
            return self.nobs - self.n_separated
        return float(rows.total(lambda b: b.w @ np.isfinite(solution.linear_predictor(b))))

    def _bias(self) -> list[str]:
        if (each := self._trials / self._effects.rank) >= FEW_TRIALS:
            return []
        if self._family.name == "binomial":
            return [
                f"The coefficients are biased away from zero, as each absorbed effect rests on "
                f"only {each:.3g} rows or trials: by about {1 / max(each - 1, 1):.0%}, however "
                "many levels there are. Least squares on the same formula has no such bias."
            ]
        if self._solution.theta_error is not None:
            return [
                f"θ is biased upwards, and classical errors downwards, as each absorbed effect "
                f"rests on only {each:.3g} rows. family='poisson' with cluster= has no such bias."
            ]
        return []

    def _notes(self) -> tuple[str, ...]:
        return (*super()._notes(), *self._bias())
