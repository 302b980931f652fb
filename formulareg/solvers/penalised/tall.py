"""A penalised deviance from cross-products. Every fold steps in the same pass over the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from formulareg import progress
from formulareg.numerics.arrays import Floats
from formulareg.numerics.families import Family
from formulareg.numerics.gram import Basis, cross_products
from formulareg.solvers.penalised.fits import CHOOSING, Fits, Trial
from formulareg.solvers.penalised.newton import Expansion, minimise, working
from formulareg.solvers.penalised.parts import Part, Sample, Samples, held_out_deviances
from formulareg.solvers.penalised.quadratic import extrapolated
from formulareg.solvers.penalised.wide import on_products


class TallFits(Fits):
    def __init__(self, samples: Samples, family: Family, l1_ratio: float) -> None:
        self.samples, self.family, self.l1_ratio = samples, family, l1_ratio
        self.standardiser, self.parts = samples.standardiser, samples.parts(family)
        self.scaling, basis = self.parts[-1].scaling, self.standardiser.basis
        self.basis = replace(basis, shift=0 * basis.shift)
        starts = [np.append(part.constant, 0 * part.scaling.scale) for part in self.parts]
        self.nulls = minimise(partial(self._expand, self.parts), starts, starts, np.inf, True)

    def at_null(self) -> tuple[Floats, Floats]:
        quadratic = self.nulls[-1][1].quadratic
        return quadratic.target, quadratic.variances

    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        null, expand = self.nulls[-1][0], partial(self._expand, self.parts[-1:])
        ((scaled, last),) = minimise(
            expand, [null if start is None else start], [null], penalty, True
        )
        return scaled, last.quadratic.effective(scaled[1:], penalty)

    def trial(self, penalties: Floats, enough: float) -> Trial:
        paths = [np.tile(null, (len(penalties), 1)) for null, _ in self.nulls]
        expand = partial(self._expand, self.parts)
        with progress.bar(CHOOSING, len(penalties), "penalty") as advance:
            for at, penalty in enumerate(penalties):
                starts = safe = [path[max(at - 1, 0)] for path in paths]
                if at:
                    starts = [extrapolated(path[:at], penalties[: at + 1], 1) for path in paths]
                found = minimise(expand, starts, safe, penalty, False)
                for path, (scaled, _) in zip(paths, found, strict=True):
                    path[at] = scaled
                advance()
        folds = self.parts[:-1]
        coef = {
            part.fold: self.standardiser.shifted(part.scaling, path)
            for part, path in zip(folds, paths, strict=False)
        }
        losses = self.samples.total(partial(_losses, self.family, coef))
        return Trial(paths[-1], losses, np.array([part.held_weight for part in folds]))

    def _expand(
        self, parts: list[Part], chosen: list[int], trials: list[Floats]
    ) -> list[Expansion | None]:
        parts, shifted = [parts[each] for each in chosen], self.standardiser.shifted
        coef = np.vstack([shifted(p.scaling, t[None]) for p, t in zip(parts, trials, strict=True)])
        folds = [part.fold for part in parts]
        with np.errstate(all="ignore"):
            sums = self.samples.total(partial(_sums, self.family, self.basis, folds, coef))
        return list(map(self._expansion, parts, trials, sums))

    def _expansion(self, part: Part, trial: Floats, sums: Floats) -> Expansion | None:
        if not (np.isfinite(sums[-1]).all() and np.isfinite(sums.trace()) and sums[0, 0] > 0):
            return None
        used, scale, centre = part.scaling.used, part.scaling.scale, part.scaling.centre[:-1]
        total, score, intercept = sums[0, 0], sums[-1, 0], self.standardiser.intercept
        means = sums[0, used] / total
        matrix = sums.take(used, axis=0).take(used, axis=1) - total * means * means[:, None]
        if not intercept:
            matrix += total * (means - centre) * (means - centre)[:, None]
        matrix /= part.weight * scale * scale[:, None]
        gradient = (sums[-1, used] - score * (means if intercept else centre)) / (
            part.weight * scale
        )
        return Expansion(
            sums[-1, -1] / (2 * part.weight),
            on_products(matrix, gradient + matrix @ trial[1:], self.l1_ratio),
            total / part.weight,
            intercept * score / total,
            intercept * (means - centre) / scale,
        )


def _sums(family: Family, basis: Basis, folds: list[int], coef: Floats, sample: Sample) -> Floats:
    """(k, p + 1, p + 1) Each part's information, above a row of its score and its deviance."""
    block = sample.block
    eta = block.plus_offset(block.dot(coef))
    deviances, scores, information = working(family, block.y[0], eta, sample.training[folds])
    sums = np.array(
        [cross_products(basis, [replace(block, weights=w)]).matrix for w in information]
    )
    sums[:, -1, :-1], sums[:, -1, -1] = block.tdot(scores), deviances
    return sums


def _losses(family: Family, coef: dict[int, Floats], sample: Sample) -> Floats:
    return np.array(
        [held_out_deviances(family, sample.block, sample.held[fold], coef[fold]) for fold in coef]
    )
