"""A fitted mixed model: its predictions, and their variances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulareg.numerics.arrays import Floats, Ints, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.solvers.mixed.elimination import Elimination
from formulareg.solvers.mixed.equations import Equations
from formulareg.solvers.mixed.sums import shifted_columns
from formulareg.solvers.solution import LinearSolution

NUDGE = 1e-4  # In standard errors. A forward difference then gives a df to about four digits.


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Those of one grouping, for its k columns less their shifts."""

    root: Floats  # (k, k) Λ, such that their covariance is σ²ΛΛ'. Its zero columns are exact.
    means: Floats  # (k, G) Given the data.
    variations: Floats  # (J, k, k) Independent changes of Λ, each of one standard error.


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSolution(LinearSolution):
    """`coef` is β, and `linear_predictor` the population's mean."""

    reml: bool
    deviance: float
    scale: float  # σ²
    covariance: Covariance  # σ²(X'V⁻¹X)⁻
    covariance_changes: Floats  # (J + 1, r, r) Of its core, under each variation and that of σ².
    random: tuple[RandomEffects, ...]
    equations: Equations

    def random_part(self, block: Block) -> Floats:
        """(m,) Zb, which is zero for a new group."""
        total = np.zeros(len(block))
        for cells, columns, each in self._parts(block):
            known = cells < each.means.shape[1]
            total += np.einsum("im,im->m", each.means.take(cells, 1, mode="clip"), columns) * known
        return total

    def new_group_variances(self, block: Block) -> Floats:
        """(m,) The variance of Zb over the groups that the fit never saw."""
        total = np.zeros(len(block))
        for cells, columns, each in self._parts(block):
            total += ((each.root.T @ columns) ** 2).sum(axis=0) * (cells >= each.means.shape[1])
        return self.scale * total

    def fitted(self, block: Block) -> Floats:
        return super().fitted(block) + self.random_part(block)

    def mixed(self, mixing: Matrix) -> None:
        """The columns of the random terms may change with the level too."""

    def _parts(self, block: Block) -> Iterator[tuple[Ints, Floats, RandomEffects]]:
        """For each grouping: the rows' groups, their shifted columns, and its effects."""
        columns = shifted_columns(block, self.equations.shifts)
        return zip((each.groups for each in block.random), columns, self.random, strict=True)

    @cached_property
    def _elimination(self) -> Elimination:
        return Elimination(self.equations, [each.root for each in self.random], self.reml)

    @cached_property
    def _nudged(self) -> list[Elimination]:
        roots = zip(*(each.root + NUDGE * each.variations for each in self.random), strict=True)
        return [Elimination(self.equations, each, self.reml) for each in roots]

    def effect_variances(self, at: int) -> Floats:
        """(k, G) The variance of each group's effects, given the data and β, as in lme4."""
        sizes = [each.size for each in self.equations.groupings]
        rows = [sparse().csr_array((sizes[at], size)) for size in sizes]
        levels = sparse().eye_array(self.equations.groupings[at].levels)
        rows[at] = sparse().kron(self.equations.unshifting(at), levels, format="csr")
        variances = self.scale * self._elimination.variances(rows, None)
        return variances.reshape(self.random[at].means.shape)

    def error_variances(
        self, block: Block, fixed: Matrix, noise: Floats | float
    ) -> tuple[Floats, Floats]:
        """(m,) The variance of each prediction's error, and its Satterthwaite degrees of freedom.

        `fixed` is X @ covariance.lift, and `noise` is what to add, in units of σ².
        """
        known, new = [], []
        for cells, columns, each in self._parts(block):
            width, levels = each.means.shape
            places = np.minimum(cells, levels - 1) + levels * np.arange(width)[:, None]
            entries = (columns * (cells < levels)).T.ravel(), places.T.ravel()
            starts = np.arange(len(block) + 1) * width
            known.append(sparse().csr_array((*entries, starts), shape=(len(block), width * levels)))
            new.append(columns * (cells >= levels))

        def under(at: Elimination) -> Floats:
            roots = zip(at.roots, self.equations.order, strict=True)
            unknown = sum(((root.T @ new[grouping]) ** 2).sum(axis=0) for root, grouping in roots)
            return at.scale * (at.variances(known, fixed) + unknown + noise)

        variances = under(self._elimination)
        relative = np.where(variances > 0, variances, np.inf) * NUDGE
        spread = sum(((under(at) - variances) / relative) ** 2 for at in self._nudged)
        return variances, np.broadcast_to(2 / (spread + 2 / self._elimination.df), len(block))
