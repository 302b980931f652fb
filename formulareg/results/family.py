"""What a family adds to a linear method."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg import plotting
from formulareg.inference import deviance, residuals, risk
from formulareg.numerics.arrays import Floats
from formulareg.numerics.families import Binomial, Family, theta_of
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.results import glm_notes
from formulareg.results.figures import fact, figure
from formulareg.results.linear import Linear, LinearResult


class FamilyResult(LinearResult[Linear]):
    _called = "fits with a family"

    @figure("Deviance", 2, row=3, saved=True)
    def deviance(self) -> float:
        solution, family = self._solution, self._family
        return self.record.rows.total(
            lambda b: float(b.w @ family.deviance_at(b.y[0], solution.linear_predictor(b)))
        )

    @figure("Null deviance", 2, saved=True)
    def null_deviance(self) -> float:
        """That of the offset and the intercept, if the formula has them, as in R."""
        intercept = self.record.schema.layout.intercept or self._solution.effects is not None
        return deviance.null_fit(self.record.rows, self._family, intercept)[1]

    @figure("θ")
    def theta(self) -> float:
        """Of a negative binomial, whose variance is μ + μ² / theta. Otherwise NaN."""
        return theta_of(self._family) if self._family.name == "negative_binomial" else np.nan

    @figure("R²")
    def rsquared(self) -> float:
        """Efron's, on the response's scale: 1 - MSE / the MSE of the best constant."""
        return self._risk.rsquared

    @figure("σ² (MLE)")
    def sigma2_mle(self) -> float:
        """NaN unless the family is Gaussian: in the others the variance follows the mean."""
        return self._likelihood.variance

    @property
    def resid_deviance(self) -> pd.Series:
        return self._by_row(self._scaled_residuals[0])

    @property
    def resid_pearson(self) -> pd.Series:
        return self._by_row(self._scaled_residuals[1])

    def plot(self, axes: Any = None) -> Any:
        """Four plots that suit the family, on a new figure or four axes of yours. Returns it."""
        if isinstance(self._family, Binomial):
            return plotting.probabilities(self, self._diagnose, axes)
        return super().plot(axes)

    @property
    def _family(self) -> Family:
        return self._solution.family

    @cached_property
    def _scaled_residuals(self) -> Floats:
        return self.record.rows.gather(partial(residuals.scaled_residuals, self._solution))

    @fact
    def _likelihood(self) -> risk.Likelihood:
        rows, output = self.record.training.rows, self.record.output
        return deviance.likelihood(rows, output, self._family, self.deviance)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        solution = self._solution
        raw = rows.gather(solution.residuals)
        if self._family.fits_dispersion:
            scaled = rows.gather(partial(residuals.scaled_residuals, solution))[0]
            scaled /= np.sqrt(np.mean(scaled**2)) or 1.0
            return Diagnosis(raw, name="scaled deviance residual", scaled=scaled)
        scaled = residuals.quantile_residuals(residuals.tail_areas(rows, solution, 1.0))
        return Diagnosis(raw, name="quantile residual", scaled=scaled)

    def _about_family(self) -> list[str]:
        return glm_notes.about(self.record)

    def _goodness(self) -> list[list[str]]:
        likelihood = self._shown("llf" * self._family.has_likelihood)
        likelihood += self._shown("theta" * (self._family.name == "negative_binomial"))
        return [self._shown("deviance null_deviance"), likelihood]
