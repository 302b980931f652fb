"""The result of a model with random effects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from formulareg import plotting
from formulareg.design.columns import RandomDesign
from formulareg.design.prediction import Measure
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_alpha, check_choice, warn
from formulareg.inference import mixed as tests
from formulareg.inference import risk
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block, RandomRows
from formulareg.numerics.tails import t_critical
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results.base import Result
from formulareg.results.figures import fact, figure
from formulareg.results.inferential import InferentialResult
from formulareg.results.intervals import new_weights
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.mixed_nested import likelihood_ratios, parameter_count
from formulareg.results.population import Population
from formulareg.results.predicting import prediction
from formulareg.results.resampled import Bootstrap
from formulareg.solvers import mixed
from formulareg.solvers.mixed import MixedSolution
from formulareg.solvers.mixed.solver import UNDETERMINED


def _factors(grouping: object) -> list[str]:
    return sorted(str(grouping).split(":"))


class ByGrouping(dict[str, pd.DataFrame]):
    """A table for each grouping factor. "b:a", which is lme4's name within a/b, finds "a:b"."""

    def __missing__(self, key: str) -> pd.DataFrame:
        for name, table in self.items():
            if _factors(name) == _factors(key):
                return table
        raise KeyError(f"The grouping factors are {list(self)}, and {key!r} is not among them.")


class MixedResult(InferentialResult[MixedSolution]):
    _called = "models with random terms"
    _predicts_by_formula = True

    @figure("Residual variance")
    def scale(self) -> float:
        """σ², by the method of the fit."""
        return self._solution.scale

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, the covariance of its random effects, in the data's units."""
        tables = ByGrouping()
        for at, each in enumerate(self._groupings):
            root = self._solution.equations.unshifting(at) @ self._solution.random[at].root
            names = list(each.grouping.columns)
            terms = np.repeat(range(len(each.terms)), each.grouping.widths)
            root = np.where(terms[:, None] == terms, root, 0.0)  # The rest is the shift's rounding.
            tables[each.name] = pd.DataFrame(self.scale * root @ root.T, names, names)
        return tables

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, each group's predicted effects: a row for each level."""
        solution = self._solution
        return self._by_group(
            [solution.equations.unshifting(at) @ e.means for at, e in enumerate(solution.random)]
        )

    @property
    def random_effects_sd(self) -> dict[str, pd.DataFrame]:
        """Their SDs, given the data and the fitted parameters, as in lme4."""
        places = range(len(self._groupings))
        return self._by_group([np.sqrt(self._solution.effect_variances(at)) for at in places])

    @property
    def ngroups(self) -> dict[str, int]:
        """For each grouping factor, the levels that have rows."""
        return {each.name: int(self._has_rows(at).sum()) for at, each in enumerate(self._groupings)}

    @figure("Marginal R²", row=2)
    def rsquared_marginal(self) -> float:
        """The fixed terms' share of the variance (Nakagawa and Schielzeth 2013; Johnson 2014)."""
        return float(self._variances[0] / self._variances.sum())

    @figure("Conditional R²", row=3)
    def rsquared_conditional(self) -> float:
        """The share of the fixed and the random terms together."""
        return float(self._variances[:2].sum() / self._variances.sum())

    @figure("σ² (MLE)", row=4)
    def sigma2_mle(self) -> float:
        """σ² by maximum likelihood, whatever the method of the fit."""
        return self._maximum[1]

    @figure("AIC", 1, row=6)
    def aic(self) -> float:
        """By maximum likelihood, since REML's cannot compare fixed terms. σ² is not counted."""
        return self._maximum[0] + 2 * parameter_count(self)

    @figure("BIC", 1, row=7)
    def bic(self) -> float:
        return self._maximum[0] + float(np.log(self.nobs)) * parameter_count(self)

    def anova(self, type: int = 2, **others: NoReturn) -> pd.DataFrame:
        """Each fixed term's F, with Satterthwaite's df_resid. The types are those of lmerTest."""
        for name in others:
            raise TypeError(f"Unknown keyword {name!r}. Did you mean 'type'?")
        record = self.record
        return tests.anova(
            type, record.schema.design, self._solution, lambda d: record.rows_under(d).less_offset()
        )

    def bootstrap(self, reps: int = 1000, cluster: Any = None, seed: int = 0) -> Bootstrap:
        """Not offered for random terms."""
        raise DataError(
            "bootstrap() does not take random terms: a group that is drawn twice would count as "
            "one. Use conf_int(), or bootstrap the fit without random terms, with cluster=."
        )

    def plot_random_effects(
        self, group: str | None = None, alpha: float = 0.05, axes: Any = None
    ) -> Any:
        """The effects of one grouping factor, by default the first, in order, with intervals."""
        check_alpha(alpha)
        group = self._groupings[0].name if group is None else group
        same = (name for name in self.ngroups if _factors(name) == _factors(group))
        check_choice("group", group := next(same, group), self.ngroups)
        margins = self.random_effects_sd[group] * t_critical(alpha, np.inf)
        return plotting.random_effects(self, self.random_effects[group], margins, alpha, axes)

    def checked(self) -> Self:
        for note in self._solution.notes:
            if note.startswith(UNDETERMINED):
                warn(note)
        return self

    @classmethod
    def tests_against(cls, smaller: Result[Any]) -> bool:
        plain = type(smaller) is LeastSquaresResult and smaller.cov_type == "nonrobust"
        return plain or isinstance(smaller, cls)

    @classmethod
    def nested_tests(cls, results: Sequence[Any]) -> pd.DataFrame:
        return likelihood_ratios(results)

    @property
    def title(self) -> str:
        return "Mixed (REML)" if self._solution.reml else "Mixed (ML)"

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return tests.uncertainty(self._solution)

    @property
    def caveats(self) -> list[str]:
        restricted = "The log-likelihood is REML's. AIC and BIC are by maximum likelihood."
        return [*super().caveats, *self._solution.notes, *[restricted] * self._solution.reml]

    @property
    def _groupings(self) -> tuple[RandomDesign, ...]:
        return self.record.schema.design.random

    @cached_property
    def _maximum(self) -> tuple[float, float]:
        return mixed.maximum_likelihood(self._solution)

    @property
    def _likelihood(self) -> risk.Likelihood:
        kind = "Gaussian, REML" if self._solution.reml else "Gaussian"
        return risk.Likelihood(
            variance=self.scale, log=-self._solution.deviance / 2, distribution=kind
        )

    @fact
    def _variances(self) -> Floats:
        """Of the fixed part, the random part and the noise, over the weighted rows."""
        solution = self._solution

        def measure(block: Block) -> risk.Risk:
            return risk.Risk.of(
                solution.linear_predictor(block), np.zeros(len(block)), block.weights
            )

        fixed = self.record.rows.less_offset().total(measure)
        products = (
            solution.equations.own_products(at).sum(-1) for at in range(len(solution.random))
        )
        random = sum(
            np.vdot(p @ e.root, e.root) for p, e in zip(products, solution.random, strict=True)
        )
        squares = [
            fixed.total * self.nobs / (self.nobs - 1),
            self.scale * random,
            self.scale * self.nobs,
        ]
        return np.array(squares) / fixed.weight

    def _by_group(self, values: list[Floats]) -> ByGrouping:
        tables = ByGrouping()
        for at, (each, table) in enumerate(zip(self._groupings, values, strict=True)):
            index = pd.Index(each.levels, name=each.name, tupleize_cols=False)
            frame = pd.DataFrame(table.T, index, list(each.grouping.columns))
            tables[each.name] = frame[self._has_rows(at)]
        return tables

    def _has_rows(self, at: int) -> Bools:
        """Without an intercept, a group whose slopes' columns are zero leaves no trace."""
        traceless = "Intercept" not in self._groupings[at].grouping.columns
        return self._solution.equations.has_rows(at) | traceless

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        """Of the group's own mean, or of a new row. A new group adds the groups' variance."""
        check_alpha(alpha)
        solution, lift = self._solution, self._solution.covariance.lift

        def measure(rows: Block | Unseen, weights: Floats | None) -> Floats:
            noise: Floats | float = 0.0
            if interval == "prediction":
                with np.errstate(divide="ignore"):
                    noise = 1.0 if weights is None else 1 / weights
                if isinstance(rows, Unseen):  # A new level has an effect of its own.
                    noise = noise + rows.variance_between_levels(solution.coef) / solution.scale
            block, mixing = (
                (rows, lift) if isinstance(rows, Block) else (_averaged(rows), rows.mixing @ lift)
            )
            variances, df = solution.error_variances(block, block.times(mixing), noise)
            fit, half = prediction(solution, rows), t_critical(alpha, df) * np.sqrt(variances)
            return np.array([fit, fit - half, fit + half])

        return measure, new_weights(self.record, weights) if interval == "prediction" else None

    def _drawn(self, at: Any, *names: Any) -> Result[Any]:
        """The population, unless the plot is of groups, or of new rows, which must have one."""
        population = Population.of(self)
        schema, inputs = self.record.schema, population.record.schema.for_prediction.columns
        named = [*names, *(at if isinstance(at, Mapping) else ())]
        own = set(schema.for_prediction.columns).difference(inputs) | {"prediction"}
        of_groups = any(isinstance(name, str) and schema.input_named(name) in own for name in named)
        return self if of_groups or not inputs else population

    def random_rows(self, written: Callable[..., str] = number) -> Iterator[tuple[str, str]]:
        """The SDs and correlations, each after its name."""
        for each, covariance in zip(self._groupings, self.cov_re.values(), strict=True):
            names, matrix = covariance.columns, covariance.to_numpy()
            sds = np.sqrt(matrix.diagonal())
            yield from (
                (f"SD {n} | {each.name}", written(sd)) for n, sd in zip(names, sds, strict=True)
            )
            for term in each.grouping.terms:
                for i, j in combinations(range(term.start, term.stop), 2):
                    value = matrix[i, j] / sds[i] / sds[j] if sds[i] * sds[j] else np.nan
                    yield f"Corr {names[i]}, {names[j]} | {each.name}", written(value, 4)
        yield "SD residual", written(self.scale**0.5)

    def _summary(self) -> Report:
        groups = [f"{count:,} levels of {name}" for name, count in self.ngroups.items()]
        report = self._table(
            [*groups, "Satterthwaite's df"],
            self._shown("rsquared_marginal rsquared_conditional sigma2_mle"),
            self._shown("llf"),
            [f"{each} (ML)" for each in self._shown("aic bic")],
        )
        rows = [[*row, *[""] * (len(report.header) - 2)] for row in self.random_rows()]
        return replace(report, sections=[*report.sections, rows])


def _averaged(rows: Unseen) -> Block:
    """With the columns of the random terms averaged over the levels too."""
    random = []
    for at, own in enumerate(rows.block.random):
        columns = [
            rows.mean_of(lambda block: block.random[at].columns[i])  # noqa: B023
            for i in range(len(own.columns))
        ]
        random.append(RandomRows(own.groups, np.array(columns)))
    return replace(rows.block, random=random)
