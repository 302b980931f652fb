"""The result of two-stage least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from formulareg.design import remarks
from formulareg.design.first_stage import first_stage_rows
from formulareg.errors import DataError
from formulareg.formula.bars import split_parts
from formulareg.inference import anova, collinearity, instruments, robust
from formulareg.inference.instruments import CONDITIONAL, FIRST_STAGE, WEAK, InstrumentTest
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.record import Record
from formulareg.report.document import Report
from formulareg.report.numbers import number, p_clause
from formulareg.results.absorbed import AbsorbedResult
from formulareg.results.figures import fact
from formulareg.results.least_squares import LeastSquaresResult

# Two stages maximise no likelihood, and no leverage gives their fit without a row.
_UNDEFINED = ("llf", "sigma2_mle", "aic", "bic", "loo_mse", "influence", "check")


class InstrumentedResult(LeastSquaresResult):
    _called = "fits with instruments, as in 'y ~ w | x ~ z'"

    @property
    def _undefined(self) -> NoReturn:
        raise AttributeError

    llf = sigma2_mle = aic = bic = loo_mse = influence = check = _undefined

    @property
    def first_stage(self) -> dict[str, LeastSquaresResult]:
        """Each endogenous column's fit on the controls and instruments, with the same errors."""
        return dict(self._first_stage)

    def instrument_tests(self) -> pd.DataFrame:
        """The summary's tests of the instruments: statistic, df, df_resid (NaN for χ²), pvalue."""
        rows = [(each.statistic, each.df, each.df_resid, each.pvalue) for each in self._tests]
        index = pd.Index([_name(each) for each in self._tests], name="test")
        return pd.DataFrame(rows, index, ["statistic", "df", "df_resid", "pvalue"], dtype=float)

    def anova(self, type: int = 2, **others: NoReturn) -> pd.DataFrame:
        """Each term's Wald F, under the chosen covariance. Sums of squares do not add up here."""
        anova.refuse_keywords(others)
        errors = partial(robust.uncertainty, cov_type=self.cov_type, lags=self.model.lags)
        return anova.anova(type, self._fit, self.uncertainty, errors).drop(columns="sum_sq")

    def vif(self) -> pd.DataFrame:
        """Among the columns themselves. What the instruments add to that is in the first stage."""
        fit = self._fit
        return collinearity.vif(fit.under(fit.design.without(instruments=None)))

    @classmethod
    def nested_tests(cls, results: Sequence[Self]) -> pd.DataFrame:
        raise DataError(
            "The residuals of fits with instruments cannot be compared. Use test() on the larger."
        )

    @property
    def title(self) -> str:
        return "2SLS"

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self._weakness()]

    @fact
    def _tests(self) -> tuple[InstrumentTest, ...]:
        return instruments.tests(self._fit, self.cov_type, self.model.lags)

    @cached_property
    def _first_stage(self) -> dict[str, LeastSquaresResult]:
        data, original, found = self.record.training, self.record.schema.design, {}
        design, parts = instruments.first_stage_design(original), split_parts(self.model.formula)
        assert parts.instruments is not None and original.layout.endogenous is not None
        controls = parts.main.quoted.split("~", 1)[1].strip()
        right = f"{controls} + {parts.instruments.quoted.strip()}".removeprefix("1 + ")
        right += "" if parts.absorbed is None else f" | {parts.absorbed.quoted.strip()}"
        for column in original.layout.endogenous.tolist():
            name, rows = original.names[column], first_stage_rows(data.rows, design, column)
            model = self.model.replace(formula=f"{name} ~ {right}", env=self.model.env)
            solution: Any = model.solve(rows)[0]
            notes = tuple(remarks.cautions(rows, solution.span))
            record = Record(
                model, rows.schema, 0, solution, rows.tally, notes, replace(data, rows=rows)
            )
            found[name] = (AbsorbedResult if design.absorbed else LeastSquaresResult)(record)
        return found

    def _lacking(self, name: str) -> str:
        if name in _UNDEFINED:
            return (
                f"A fit with instruments has no {name}, which rests on least squares' likelihood "
                "or leverages. See instrument_tests(), first_stage and cross_validate()."
            )
        return super()._lacking(name)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        return Diagnosis(rows.gather(self._solution.residuals))

    def _strengths(self) -> list[InstrumentTest]:
        tests = [each for each in self._tests if each.test == CONDITIONAL]
        return tests or [each for each in self._tests if each.test == FIRST_STAGE]

    def _weakness(self) -> list[str]:
        notes = []
        for each in self._strengths():
            kind, value = each.test[0].lower() + each.test[1:], each.statistic
            if each.effective < WEAK and not value < WEAK:
                kind, value = (
                    "effective F, which allows for the noise in these errors,",
                    each.effective,
                )
            if value < WEAK:
                notes.append(
                    f"The instruments are weak for {each.column}: its {kind} is {value:.3g}, under "
                    f"{WEAK:g}. The estimates lean towards those of least squares, and their "
                    "errors, p-values and intervals cannot be trusted."
                )
            elif np.isnan(value) and np.isnan(each.effective):
                notes.append(
                    f"The instruments may be weak for {each.column}: these errors cannot test them."
                )
        return notes

    def _notes(self) -> tuple[str, ...]:
        return (*super()._notes(), *self._weakness())

    def _summary(self) -> Report:
        others = [each for each in self._tests if not each.column]
        lines = [[self._line(each)] for each in (*self._strengths(), *others)]
        figures = [*self._fit_figures(), f"Residual SD {number(self.scale**0.5)}"]
        return self._table(self._error_facts(), figures, *lines)

    def _line(self, test: InstrumentTest) -> str:
        if np.isnan(test.statistic):
            return f"{_name(test)}: cannot be tested with these errors"
        found = f"{number(test.statistic)}, {p_clause(test.pvalue)}"
        if test.test == instruments.OVERIDENTIFICATION:
            author = "Sargan" if self.cov_type == "nonrobust" else "Hansen's J"
            return f"{test.test} ({author}): χ²({test.df}) {found}"
        author = " (Wu-Hausman)" * (test.test == instruments.ENDOGENEITY)
        return f"{_name(test)}{author}: F({test.df}, {test.df_resid:.0f}) {found}"


class AbsorbedInstrumentedResult(InstrumentedResult, AbsorbedResult):
    pass


def _name(test: InstrumentTest) -> str:
    return f"{test.test} of {test.column}" if test.column else test.test
