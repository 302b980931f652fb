"""Fits to rows that are fewer than the columns, held whole. Folds go to threads."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.families import Family
from formulareg.solvers.penalised.fits import CHOOSING, Fits, Trial
from formulareg.solvers.penalised.newton import Expansion, minimise, working
from formulareg.solvers.penalised.parts import Part, Sample, Samples, held_out_deviances
from formulareg.solvers.penalised.problem import Standardiser
from formulareg.solvers.penalised.quadratic import COMPILED_FROM, Quadratic, approach, extrapolated
from formulareg.solvers.penalised.ridge import row_basis
from formulareg.solvers.penalised.wide import on_rows, screened
from formulareg.threads import in_threads

# A sum of squares falls with the square of the penalty, but a binomial's deviance only in step.
SLOWER = 10


class WideFits(Fits):
    def __init__(self, samples: Samples, family: Family, l1_ratio: float) -> None:
        assert samples.held is not None
        (self.sample,) = samples.held
        self.family, self.l1_ratio, self.standardiser = family, l1_ratio, samples.standardiser
        self.parts, self.columns = samples.parts(family), self.sample.block.to_dense().T
        self.scaling, self.whole = self.parts[-1].scaling, self._posed(self.parts[-1])

    def at_null(self) -> tuple[Floats, Floats]:
        return self.whole.at_null()

    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        return self.whole.fit(penalty, start)

    def trial(self, penalties: Floats, enough: float) -> Trial:
        path, folds = self.whole.path(penalties, enough), self.parts[:-1]
        jobs = [partial(self._losses, penalties[: len(path)], part) for part in folds]
        cells = self.columns.size if len(self.columns) >= COMPILED_FROM else None
        losses = np.array(in_threads(jobs, cells, CHOOSING))
        return Trial(path, losses, np.array([part.held_weight for part in folds]))

    def _losses(self, penalties: Floats, part: Part) -> Floats:
        coef = self.standardiser.shifted(part.scaling, self._posed(part).path(penalties, 0.0))
        return held_out_deviances(self.family, self.sample.block, self.sample.held[part.fold], coef)

    def _posed(self, part: Part) -> _Squares | _Deviance:
        scaling, rows = part.scaling, self.sample.training[part.fold].nonzero()[0]
        columns = self.columns.take(rows, axis=1)
        # Most often the ones are all that is left out, and a slice spares a copy.
        columns = columns[1:] if len(scaling.used) == len(columns) - 1 else columns[scaling.used]
        columns -= scaling.centre[:-1, None]
        columns /= scaling.scale[:, None]
        kind = _Squares if self.family.is_linear else _Deviance
        return kind(columns, self.sample, rows, part, self.standardiser, self.family, self.l1_ratio)


class _Part:
    """One part's standardised columns, (q, m), which it may overwrite."""

    def __init__(
        self,
        columns: Floats,
        sample: Sample,
        rows: Ints,
        part: Part,
        standardiser: Standardiser,
        family: Family,
        l1_ratio: float,
    ) -> None:
        self.columns, self.part, self.standardiser = columns, part, standardiser
        self.family, self.l1_ratio, block = family, l1_ratio, sample.block
        self.y, self.offset = block.y[0, rows], block.plus_offset(np.zeros(len(block)))[rows]
        self.weights = sample.training[part.fold, rows] / part.weight


class _Squares(_Part):
    @cached_property
    def quadratic(self) -> Quadratic:
        scaling, root = self.part.scaling, np.sqrt(self.weights)
        y = self.y - self.standardiser.shift[-1] - scaling.centre[-1]
        self.columns *= root
        flat = self.standardiser.intercept and not scaling.varies[-1]
        return on_rows(self.columns, y * root * (not flat), self.l1_ratio)

    def at_null(self) -> tuple[Floats, Floats]:
        return self.quadratic.target, self.quadratic.variances

    def path(self, penalties: Floats, enough: float) -> Floats:
        slopes = self.quadratic.path_until(penalties, enough)
        return self.standardiser.with_constant(self.part.scaling, slopes)

    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        slopes = self.quadratic.solve(penalty, None if start is None else start[1:])
        scaled = self.standardiser.with_constant(self.part.scaling, slopes[None])[0]
        return scaled, self.quadratic.effective(slopes, penalty)


class _Deviance(_Part):
    """Newton's method on the columns that screening keeps, or for ridge on a basis of the rows."""

    @cached_property
    def _null(self) -> tuple[Floats, Expansion]:
        start = np.array([self.part.constant])
        null, last = self._minimise(self.columns[:0], start, start, np.inf, True)
        return np.append(null, np.zeros(len(self.columns))), last

    @cached_property
    def _basis(self) -> tuple[Floats | None, Floats]:
        """For ridge, the orthonormal combinations (r, q) in whose span it lies; and the columns."""
        return (None, self.columns) if self.l1_ratio else row_basis(self.columns)

    def at_null(self) -> tuple[Floats, Floats]:
        score, information = self._working(self._null[0][0])[1:]
        squares = np.einsum("ij,ij,j->i", self.columns, self.columns, information)
        sums = self.standardiser.intercept * (self.columns @ information)
        return self.columns @ score, squares - sums**2 / information.sum()

    def path(self, penalties: Floats, enough: float) -> Floats:
        null, last = self._null
        least, path = (
            SLOWER * enough * last.loss,
            np.tile(self._to_basis(null), (len(penalties), 1)),
        )
        gradient = self._gradient(path[0])
        for at, penalty in enumerate(penalties):
            safe = path[max(at - 1, 0)].copy()
            path[at] = extrapolated(path[:at], penalties[: at + 1], 1) if at else safe
            gradient, last = self._settle(path[at], safe, gradient, penalty, False)
            if at and last.loss < least:
                return self._from_basis(path[: at + 1])
        return self._from_basis(path)

    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        if start is None:
            top = np.abs(self.at_null()[0]).max(initial=0.0) / (self.l1_ratio or 1.0)
            start = self.path(approach(top, penalty), 0.0)[-1]
        safe = self._to_basis(start)
        scaled = safe.copy()
        last = self._settle(scaled, safe, self._gradient(safe), penalty, True)[1]
        effective = last.quadratic.effective(scaled[1:][self._among], penalty)
        return self._from_basis(scaled[None])[0], effective

    def _to_basis(self, scaled: Floats) -> Floats:
        basis = self._basis[0]
        return scaled if basis is None else np.append(scaled[0], basis @ scaled[1:])

    def _from_basis(self, path: Floats) -> Floats:
        basis = self._basis[0]
        return path if basis is None else np.hstack([path[:, :1], path[:, 1:] @ basis])

    def _gradient(self, scaled: Floats) -> Floats:
        columns, used = self._basis[1], scaled[1:].nonzero()[0]
        return columns @ self._working(scaled[0] + scaled[1:][used] @ columns[used])[1]

    def _settle(
        self, scaled: Floats, safe: Floats, gradient: Floats, penalty: float, exact: bool
    ) -> tuple[Floats, Expansion]:
        """Move `scaled` to the optimum. `gradient` is that at `safe`. Returns the new one."""
        expansions = []

        def solve_among(among: Ints) -> Floats:
            self._among, places, columns = among, np.append(0, among + 1), self._basis[1][among]
            scaled[places], last = self._minimise(
                columns, scaled[places], safe[places], penalty, exact
            )
            expansions.append(last)
            return self._gradient(scaled)

        return screened(gradient, safe[1:], penalty * self.l1_ratio, solve_among), expansions[-1]

    def _working(self, predictor: Floats) -> tuple[Floats, ...]:
        return working(self.family, self.y, predictor + self.offset, self.weights)

    def _minimise(
        self, columns: Floats, start: Floats, safe: Floats, penalty: float, exact: bool
    ) -> tuple[Floats, Expansion]:
        def expand(_: list[int], trials: list[Floats]) -> list[Expansion | None]:
            return [self._expansion(columns, trials[0])]

        return minimise(expand, [start], [safe], penalty, exact)[0]

    def _expansion(self, columns: Floats, trial: Floats) -> Expansion | None:
        predictor, intercept = trial[1:] @ columns, self.standardiser.intercept
        deviance, score, information = self._working(trial[0] + predictor)
        total = information.sum()
        if not (np.isfinite(deviance + total) and information.all()):
            return None
        root, centre = np.sqrt(information), intercept * (columns @ information) / total
        step = intercept * score.sum() / total
        y = root * (predictor - centre @ trial[1:] - step) + score / root
        weighted = columns - centre[:, None]
        weighted *= root
        compiled = len(self.columns) >= COMPILED_FROM and len(columns) > 0
        return Expansion(
            float(deviance) / 2, on_rows(weighted, y, self.l1_ratio, compiled), total, step, centre
        )
