"""From rows to a fitted mixed model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.errors import DataError, check_choice, listing
from formulareg.numerics.arrays import EPSILON, Floats, to_dense
from formulareg.numerics.blocks import Block
from formulareg.numerics.cholesky import ordered_cholesky
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.factorisation import ROUNDING, Factorisation, factorise
from formulareg.numerics.rows import Rows
from formulareg.solvers.mixed import newton, scoring
from formulareg.solvers.mixed.elimination import Elimination
from formulareg.solvers.mixed.equations import Equations, arrange
from formulareg.solvers.mixed.objective import Objective, Roots, lost_digits
from formulareg.solvers.mixed.solution import MixedSolution, RandomEffects
from formulareg.solvers.mixed.sums import mixed_products, shifts_for
from formulareg.solvers.solution import LinearSolution

MAX_PARAMETERS = 120  # Variances and covariances. A Hessian takes two eliminations for each.
MAX_SUMS = 250_000_000  # They take 2 GB.
# The most by which the residual's squares may fall short of y's before further passes are made.
GROWTH = 1e6
MOST_GROWTH = 1e11  # Beyond this, a variance would have fewer than five digits.
# With few groups the deviance can have several minima, and further searches cost little.
FEW_GROUPS, SMALL_EQUATIONS = 40, 20_000
NEARLY_FLAT = 1e-3  # A curvature for each group at which the variances may be undetermined.
SMALL_START, LARGE_START = 0.1, 10.0
UNDETERMINED = "The data do not determine"  # How that note starts.


@dataclass(frozen=True)
class MixedOptions:
    reml: bool = True

    def __post_init__(self) -> None:
        check_choice("reml", self.reml, (True, False))


def solve(rows: Rows, options: MixedOptions) -> list[MixedSolution]:
    _require_room(rows)
    return [_solve(rows.output(at), bool(options.reml)) for at in range(rows.layout.outputs)]


def _require_room(rows: Rows) -> None:
    groupings = rows.layout.random
    if (count := sum(each.parameters for each in groupings)) > MAX_PARAMETERS:
        raise DataError(
            f"The random terms have {count:,} variances and covariances, and the limit is "
            f"{MAX_PARAMETERS}. For a factor f, write (1 | g/f) in place of (f | g); for many "
            "slopes, write (x + z || g)."
        )
    held = len(rows.layout.dense) + 1
    if (count := sum(each.size * (held + each.width) for each in groupings)) > MAX_SUMS:
        raise DataError(
            f"The groups' sums would take {count * 8 / 1e9:,.1f} GB, and the limit is "
            f"{MAX_SUMS * 8 / 1e9:g} GB. Use fewer columns, or fewer groups."
        )


def _solve(rows: Rows, reml: bool) -> MixedSolution:
    factorisation, equations, taken = _read(rows)
    objective = Objective(equations, reml)
    model = _lowest(objective)
    roots, best = _settled(model)
    steps, covariance = model.standard_steps(), best.scale * best.core
    moves = [objective.by_grouping(model.change(step)) for step in steps]
    variations = [np.reshape([m[at] for m in moves], (-1, *r.shape)) for at, r in enumerate(roots)]
    changes = [*np.tensordot(steps, model.covariance_slopes, 1), covariance * (2 / best.df) ** 0.5]
    solution = MixedSolution(
        coef=taken + _coefficients(factorisation, best.coef),
        span=factorisation.span,
        reml=reml,
        deviance=float(best.deviance - reml * _log_volume(factorisation)),
        scale=best.scale,
        covariance=Covariance(factorisation.lift, covariance),
        covariance_changes=np.array(changes),
        random=tuple(map(RandomEffects, roots, best.effects, variations)),
        equations=equations,
    )
    return replace(solution, notes=tuple(_remarks(model, solution)))


def maximum_likelihood(solution: MixedSolution) -> tuple[float, float]:
    """The deviance and σ² of the same model by maximum likelihood. It needs no rows."""
    if not solution.reml:
        return solution.deviance, solution.scale
    best = _settled(_lowest(Objective(solution.equations, reml=False)))[1]
    return float(best.deviance), best.scale


def _settled(model: newton.Curvature) -> tuple[list[Floats], Elimination]:
    """Each grouping's Λ after the last step, and the equations solved there."""
    objective = model.objective
    roots = objective.by_grouping(model.stepped(model.step * (model.gain < newton.NOISY_GAIN)))
    best = Elimination(objective.equations, roots, objective.reml)
    if not np.isfinite(best.deviance) or best.growth.max() > MOST_GROWTH:
        raise lost_digits()
    return roots, best


def _read(rows: Rows) -> tuple[Factorisation, Equations, Floats]:
    """The equations, and the coefficients whose fit was first taken from y to keep its digits."""
    shifts = shifts_for(rows.head())
    read = partial(factorise, absorb=False, products=partial(mixed_products, shifts))
    factorisation = read(rows)
    equations, taken = arrange(factorisation, shifts), np.zeros(rows.layout.width)
    if not 0 < equations.rank < equations.nobs - 1:
        raise DataError(
            f"The fixed terms have rank {equations.rank:,} in {equations.nobs:,.0f} rows. Random "
            "terms need at least one coefficient, and two rows to spare. Change the fixed terms."
        )
    gram, shift = factorisation.gram, factorisation.basis.shift[-1]
    coef, unexplained = _within_fit(equations)
    # With no more rows than effects and coefficients, they fit exactly whatever the noise.
    spare = equations.nobs - np.count_nonzero(equations.first.lower.diagonal()) - equations.rank
    if spare <= 0 or unexplained * GROWTH > gram.matrix[-1, -1]:
        return factorisation, equations, taken
    taken, squares = (
        _coefficients(factorisation, coef),
        gram.matrix[-1, -1] + shift**2 * gram.weight,
    )
    rough = LinearSolution(coef=taken, span=factorisation.span, coef_remainder=np.zeros(len(taken)))
    rows = rows.map(partial(_less_fit, rough))
    factorisation = read(rows)
    equations = arrange(factorisation, shifts)
    if equations.nested == 1:
        equations = equations.with_exact_within(rows, factorisation)
        if not _within_fit(equations)[1] > ROUNDING**2 * squares:
            raise lost_digits()
    return factorisation, equations, taken


def _less_fit(solution: LinearSolution, block: Block) -> Block:
    return block.with_outputs(solution.residuals(block)[None])


def _within_fit(equations: Equations) -> tuple[Floats, float]:
    """Roughly, β and the residual's squares if the first grouping's effects were fixed."""
    last = slice(-equations.rank - 1, None)
    within = to_dense(equations.first.within[last, last])
    total = to_dense(equations.rest[last, last])
    # A trace of the variation between groups settles the columns that have none within them.
    matrix = within[:-1] + EPSILON**0.5 * total[:-1]
    scale = np.abs(matrix.diagonal()) ** -0.5
    inverse = ordered_cholesky(matrix[:, :-1] * scale * scale[:, None])[1] * scale[:, None]
    residual = np.append(-inverse @ (matrix[:, -1] @ inverse), 1)
    return -residual[:-1], float(residual @ within @ residual)


def _coefficients(factorisation: Factorisation, working: Floats) -> Floats:
    coef = factorisation.lift @ working
    coef[:1] += factorisation.basis.shift[-1]
    return coef


def _log_volume(factorisation: Factorisation) -> float:
    """What the working columns add to log|X'V⁻¹X|. Shifts and residuals add nothing."""
    kept = ~factorisation.span.aliased
    return 0.0 if kept.all() else 2 * np.linalg.slogdet(to_dense(factorisation.lift[kept]))[1]


def _lowest(objective: Objective) -> newton.Curvature:
    equations = objective.equations
    best = newton.minimise(objective, scoring.approach(objective, objective.start()))
    few = min(term.groups for term in objective.terms) <= FEW_GROUPS
    small = equations.own.size + equations.rest.shape[0] ** 2 <= SMALL_EQUATIONS
    for roots in _other_starts(objective) if few and small else ():
        other = newton.minimise(objective, objective.point(roots, objective.eliminate(roots)), best)
        if other.point.deviance < best.point.deviance - newton.NOISY_GAIN:
            best = other
    return best


def _other_starts(objective: Objective) -> Iterator[Roots]:
    """All variances alike, and then each term explaining nearly everything."""
    yield from map(objective.start, (SMALL_START, 1.0, LARGE_START))
    for term in range(len(objective.terms)) if objective.terms[1:] else ():
        roots = objective.start(SMALL_START / 3)
        roots[term] = objective.start(LARGE_START / 3)[term]
        yield roots


def _remarks(model: newton.Curvature, solution: MixedSolution) -> Iterator[str]:
    groupings = solution.equations.groupings
    flat = model.values[0] < NEARLY_FLAT
    if flat and (names := [groupings[at].name for at in scoring.undetermined(model.objective)]):
        yield (
            f"{UNDETERMINED} the variances of {listing(names)}: other values fit "
            "equally well, with the same coefficients and errors. Simplify the random terms."
        )
    for grouping, each in zip(groupings, solution.random, strict=True):
        for term in grouping.terms:
            root, columns = each.root[term, term], ", ".join(grouping.columns[term])
            if not root.any():
                yield (
                    f"The variance of {columns} between levels of {grouping.name} is estimated as "
                    "zero: they differ no more than chance would make them."
                )
            elif not root.any(axis=0).all():
                yield (
                    f"The covariance of {columns} between levels of {grouping.name} is singular: "
                    "some combination of them has a variance of zero. The fit stands, and a "
                    "simpler term may do as well."
                )
