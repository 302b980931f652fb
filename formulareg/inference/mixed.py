"""Tests of a mixed model's terms, with the hypotheses that SAS and lmerTest use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import patsy
from scipy.linalg import block_diag

from formulareg.design.coding import recoded
from formulareg.design.columns import Coding, Design, term_name
from formulareg.errors import DataError, check_choice
from formulareg.formula.parse import Term
from formulareg.inference.hypotheses import MAX_JOINT, wald_f
from formulareg.inference.satterthwaite import Satterthwaite
from formulareg.inference.uncertainty import Uncertainty, selector
from formulareg.numerics.arrays import Ints, Matrix, to_dense
from formulareg.numerics.cholesky import invert_upper
from formulareg.numerics.factorisation import Factorisation, factorise
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import f_tail
from formulareg.solvers import mixed
from formulareg.solvers.mixed import MixedSolution


def uncertainty(solution: MixedSolution) -> Uncertainty:
    df = Satterthwaite(solution.covariance, solution.covariance_changes)
    df_resid = round(solution.equations.nobs) - solution.span.rank
    return Uncertainty(solution.covariance, df_resid, "model-based standard errors", varying_df=df)


def anova(
    kind: int, design: Design, solution: MixedSolution, rows_under: Callable[[Design], Rows]
) -> pd.DataFrame:
    check_choice("type", kind, (1, 2, 3))
    if design.layout.width > MAX_JOINT:
        raise DataError(f"anova() takes at most {MAX_JOINT:,} coefficients. Use test().")
    terms = sorted(filter(None, design.terms), key=len)  # As in R, interactions come last.
    crossed = {name for term in terms if term[1:] for name in design.factors_in(term)}
    in_order = replace(
        design, subterms=tuple(sorted(design.subterms, key=lambda s: ([(), *terms]).index(s.term)))
    )
    if kind == 3 and crossed:
        columns = recoded(design, design.terms, dict.fromkeys(crossed, patsy.Sum))
        design = replace(columns, levels=design.levels, random=design.random)
        (solution,) = mixed.solve(rows_under(design), mixed.MixedOptions(solution.reml))
    elif kind == 1 and solution.span.aliased.any():  # The later of two dependent columns must go.
        design, rows = in_order, rows_under(in_order)
        rows = rows.map(lambda block: block, replace(rows.layout, precedence=None))
        (solution,) = mixed.solve(rows, mixed.MixedOptions(solution.reml))
    aliased = solution.span.aliased
    if kind == 3:
        if any(term[1:] and aliased[design.spans[term]].any() for term in terms):
            raise DataError(
                "Type 3 tests are not defined where an interaction has an empty cell or an "
                "aliased column. Use type=2."
            )
        hypotheses = [_marginal(design, term, solution) for term in terms]
    else:
        hypotheses = list(_sequential(kind, design, terms, rows_under(design), solution))
    errors, table = uncertainty(solution), []
    for contrasts in hypotheses:
        df = contrasts.shape[0], errors.df_of_all(contrasts)
        statistic = wald_f(errors, contrasts, contrasts @ solution.coef)
        table.append([*df, statistic, f_tail(statistic, *df)])
    names = ["df", "df_resid", "F", "PR(>F)"]
    return pd.DataFrame(table, list(map(term_name, terms)), names, dtype=float)


def _kept(design: Design, terms: list[Term], solution: MixedSolution) -> Ints:
    columns = np.concatenate([design.spans[term] for term in terms])
    return columns[~solution.span.aliased[columns]]


def _sequential(
    kind: int, design: Design, terms: list[Term], rows: Rows, solution: MixedSolution
) -> Iterator[Matrix]:
    """What least squares would estimate for each term if some others were left out.

    Those are the later terms for type 1. For type 2 they are its interactions with factors.
    """
    width, plain = design.layout.width, None
    for place, term in enumerate(terms):
        ignored = (
            terms[place + 1 :] if kind == 1 else [t for t in terms if _contains(design, t, term)]
        )
        own, columns = _kept(design, [term], solution), _kept(design, [term, *ignored], solution)
        if len(own) in (0, len(columns)) and kind == 2:
            yield selector(own, width)
            continue
        plain = plain or _unweighted(rows, solution)
        # With (X'X)⁻¹ = RR' for these columns and R upper, R⁻¹ is their Cholesky factor.
        root = to_dense(plain.lift[columns]) @ plain.root
        upper = invert_upper(np.asarray(np.linalg.qr(root[::-1].T, mode="r")).T[::-1, ::-1])
        yield (upper / upper.diagonal()[:, None])[: len(own)] @ to_dense(selector(columns, width))


def _unweighted(rows: Rows, solution: MixedSolution) -> Factorisation:
    """Of X'X, with the same columns aliased as in the solution."""
    order = np.argsort(solution.span.aliased, kind="stable")
    layout = replace(rows.layout, precedence=order)
    return factorise(rows.map(lambda block: replace(block, weights=block.freq), layout), False)


def _contains(design: Design, larger: Term, term: Term) -> bool:
    """As in lmerTest, a basis such as ns(x, 3) counts as a factor: its zero means nothing."""
    bases = {c.variable for subterm in design.subterms for c in subterm.codings if c.width > 1}
    return set(term) < set(larger) and set(larger) - set(term) <= {*design.levels, *bases}


def _marginal(design: Design, term: Term, solution: MixedSolution) -> Matrix:
    """The term's coefficients, as differences from the first level whatever their coding."""

    def differences(coding: Coding) -> Matrix:
        if (matrix := coding.matrix) is None or coding.width < len(matrix) - 1:
            return np.eye(coding.width)
        return matrix[1:] - matrix[0] if coding.width < len(matrix) else matrix

    columns, width = _kept(design, [term], solution), design.layout.width
    if len(columns) < len(design.spans[term]):
        return selector(columns, width)
    own = (each.codings[::-1] for each in design.subterms if each.term == term)
    mixing = block_diag(*(reduce(np.kron, map(differences, codings)) for codings in own))
    return mixing @ selector(columns, width)
