"""The result of a generalised linear model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from formulareg.design.columns import term_name
from formulareg.design.prediction import Measure
from formulareg.errors import DataError, warn
from formulareg.inference import anova, deviance, family_checks, residuals, risk, working
from formulareg.inference.checks import Finding
from formulareg.inference.fit import Fit
from formulareg.inference.hypotheses import WaldTest
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.report.document import Report
from formulareg.results import glm_notes, nested, predicting
from formulareg.results.family import FamilyResult
from formulareg.results.figures import fact, figure
from formulareg.results.least_squares import LeastSquaresResult, RobustResult
from formulareg.solvers.glm import GlmSolution


class GlmResult(RobustResult[GlmSolution], FamilyResult[GlmSolution]):
    _called = "generalised linear models"

    @figure("Deviance", 2, row=3)
    def deviance(self) -> float:
        return self._solution.deviance

    @figure("Pearson χ²", 2)
    def pearson_chi2(self) -> float:
        return self._solution.pearson_chi2

    @figure("Dispersion")
    def scale(self) -> float:
        """pearson_chi2 / df_resid where the family fits a dispersion, and otherwise 1."""
        return deviance.dispersion(self._solution, self.df_resid)

    @figure("Residual df")
    def df_resid(self) -> float:
        """Of the rows that are not separated."""
        return self.nobs - self.n_separated - self._solution.remaining_rank

    @figure("Rows separated")
    def n_separated(self) -> int:
        """The rows that separation predicts perfectly. They count in `nobs`."""
        return self._solution.n_separated

    @figure("Pseudo-R²", row=3, saved=True)
    def prsquared(self) -> float:
        """McFadden's: 1 - llf / that of a constant. A fitted theta is fitted for that too."""
        record, family = self.record, self.model.distribution
        if not family.has_likelihood:
            return np.nan
        null = family, self.null_deviance
        if family != self._family or not record.schema.layout.intercept:
            null = deviance.null_fit(record.rows, family, self._constant is not None)
        log = deviance.likelihood(record.training.rows, record.output, *null).log
        return 1 - self.llf / log if log else np.nan

    def test(self, hypotheses_text: str | Sequence[str], /) -> WaldTest:
        """The joint Wald test of linear hypotheses, such as "a = b" or "a = 0, b + 2*c = 1"."""
        found = super().test(hypotheses_text)
        if self.n_separated and np.isnan(found.std_error).any():
            raise DataError(
                f"{found.hypothesis!r} has no Wald test: a coefficient in it has no error, as "
                "after separation. Compare the fits with and without it, by fr.anova(a, b)."
            )
        return found

    def anova(self, type: int = 2, **others: NoReturn) -> pd.DataFrame:
        """Each term's likelihood-ratio test, or with robust errors its Wald test.

        It is χ², or F where the dispersion is fitted. Type 1 adds terms in order, type 2 after
        all that do not contain them, and type 3 after all others, with sum-coded factors.
        """
        anova.refuse_keywords(others)
        solution, fit = self._solution, self._fit
        if self.cov_type == "nonrobust":
            return deviance.ratio_tests(type, fit, solution, self.record.rows_under)
        errors = self._errors_of(fit)
        tests = anova.anova(type, fit, errors, self._errors_of).iloc[:-1]
        f, df = tests["F"].to_numpy().copy(), tests["df"].to_numpy()
        for term, span in fit.design.spans.items():
            if term and self._runaways[span].any():
                f[tests.index == term_name(term)] = np.nan
        return deviance.with_tests(tests[["df"]], f, df, errors.df)

    # For the rest of the package.

    @property
    def title(self) -> str:
        return glm_notes.title(self._family)

    @fact
    def uncertainty(self) -> Uncertainty:
        return working.without_runaways(self._errors_of(self._fit), self._solution)

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *glm_notes.separation(self.record)]

    def checked(self) -> Self:
        if self._solution.fractional:
            glm_notes.judge_fractions(self.record)
        for note in glm_notes.separation(self.record):
            warn(note)
        return super().checked()

    @classmethod
    def nested_tests(cls, results: Sequence[Self]) -> pd.DataFrame:
        fits = [(each.record, each.uncertainty) for each in results]
        return nested.deviance_tests(fits, lambda: [each.llf for each in results])

    @property
    def _runaways(self) -> Bools:
        return ~np.isfinite(self._estimates) & ~self._solution.span.aliased

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + (self._solution.theta_error is not None)

    @property
    def _fit(self) -> Fit:
        return working.working_fit(self.record.training.rows, self.record.output, self._solution)

    def _errors_of(self, fit: Fit) -> Uncertainty:
        return working.uncertainty(fit, self._solution, self.cov_type, self.model.lags)

    @fact
    def _overdispersion(self) -> float:
        return family_checks.overdispersion(self.record.rows, self._solution)

    def _influence(self, rows: Rows) -> dict[str, Floats]:
        return residuals.influence(rows, self._solution, self._fit)

    def _findings(self) -> list[Finding]:
        rows, output = self.record.training.rows, self.record.output
        return family_checks.findings(self._fit, rows, output, self._solution, self.cov_type)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        solution, found = self._solution, self._influence(rows)
        scaled, name = found["standard_resid"], "standardised deviance residual"
        if residuals.has_tails(solution):
            areas = residuals.tail_areas(rows, solution, self.scale)
            scaled, name = residuals.quantile_residuals(areas), "quantile residual"
        raw, rank = rows.gather(solution.residuals), solution.remaining_rank
        return Diagnosis(raw, name=name, influence=found, rank=rank, scaled=scaled)

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        if self._family.is_linear or interval != "confidence":  # It is on the link's scale.
            return super()._interval(interval, alpha, weights)
        on_link = self.on_scale("link").predictor(interval, alpha, weights, "raise").measure
        return predicting.through_link(self._solution, self.uncertainty, on_link, alpha), None

    def _notes(self) -> tuple[str, ...]:
        own = glm_notes.notes(self.record, self._overdispersion, self.df_resid)
        return (*own, *super()._notes())

    def _summary(self) -> Report:
        spread = self._shown("scale" if self._family.fits_dispersion else "")
        spread += glm_notes.theta(self._solution)
        deviances = self._shown("deviance null_deviance")
        deviances[0] += f" on {self.df_resid:,} df"
        likelihood = self._shown("llf aic bic") if self._family.has_likelihood else []
        likelihood[:1] = [each.partition(" (")[0] for each in likelihood[:1]]
        deviances += self._shown("prsquared" * self._family.has_likelihood)
        about = [*glm_notes.about(self.record), *self._error_facts()]
        table = self._table(about, *filter(None, (deviances, spread, likelihood)))
        runaways = dict(
            zip(self.record.names[self._runaways], self._estimates[self._runaways], strict=True)
        )
        rows = [
            glm_notes.runaway(row[0], runaways[row[0]]) if row[0] in runaways else row
            for row in table.sections[0]
        ]
        header = [
            "z" if each == "t" and self.uncertainty.df == np.inf else each for each in table.header
        ]
        return replace(table, header=header, sections=[rows])


class GaussianResult(LeastSquaresResult):
    """Least squares, with the names that the other families have."""

    @figure("Deviance")
    def deviance(self) -> float:
        return self.ssr

    @figure("Pearson χ²")
    def pearson_chi2(self) -> float:
        return self.ssr

    @figure("Null deviance")
    def null_deviance(self) -> float:
        uncentred = self._risk.spread + self._risk.weight * self._risk.mean**2
        return self._null_ssr if self._solution.centred_tss is not None else uncentred

    @figure("Pseudo-R²")
    def prsquared(self) -> float:
        """McFadden's: 1 - llf / that of a constant."""
        null = risk.gaussian(self._null_ssr, self.nobs, self.record.tally.log_weights)
        return 1 - self.llf / null.log

    @property
    def resid_pearson(self) -> pd.Series:
        return self.resid * self.record.rows.gather(lambda block: np.sqrt(block.w / block.copies))

    resid_deviance = resid_pearson

    def _summary(self) -> Report:
        summary = super()._summary()
        return replace(summary, about=[*glm_notes.about(self.record), *summary.about])
