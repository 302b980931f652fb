"""select(): the terms of a formula that are worth keeping."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, get_args

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg.design.columns import term_name
from formulareg.design.frame import lacking, shared_rows
from formulareg.errors import DataError, FormulaError, check_choice, listing, warning_once
from formulareg.fitting import Model
from formulareg.formula.bars import split_parts
from formulareg.formula.parse import Formula, split_sides
from formulareg.formula.spelling import display_name, written
from formulareg.methods import METHODS
from formulareg.record import Search
from formulareg.report.numbers import counted
from formulareg.results.base import Result, ScoredScale
from formulareg.results.inferential import InferentialResult
from formulareg.results.scoring import loss_name
from formulareg.selection import criteria
from formulareg.selection.bounding import branch_and_bound
from formulareg.selection.candidate import (
    GROUPS,
    Candidate,
    Terms,
    as_model,
    records,
)
from formulareg.selection.chosen import Selection
from formulareg.selection.folds import are_labels, groups_of, make_folds
from formulareg.selection.held_out import ready_to_fold
from formulareg.selection.search import Scored, Subsets, enumerated, stepwise
from formulareg.sources import Source, open_source
from formulareg.sources.frames import own_vector

SEARCHES = {"best": "best-subset", "forward": "forward", "backward": "backward"}
CRITERIA = {"bic": "BIC", "aic": "AIC", "cv": "cross-validation"}
_CHOSE = "chose among"
# Backward search fits half the square of the terms in candidates, nearly all of them wide.
MAX_STEPWISE_TERMS = {"forward": 2000, "backward": 200}


def select(
    formula: Any,
    data: Any,
    search: str = "best",
    by: str = "bic",
    *,
    folds: Any = 10,
    groups: Any = None,
    seed: int | None = 0,
    **keywords: Any,
) -> Selection:
    """Choose among the terms of a formula, a Model or a result.

    search: "best" of all subsets, or "forward" or "backward" for as long as the score improves.
    by: "bic", "aic", or "cv" with the folds, groups and seed of `cross_validate`.
    keywords: those of fit(), such as weights, cov_type or method.

    Terms move whole, and an interaction keeps the terms that it contains. The intercept and any
    offset stay. Every candidate uses the rows that are complete for the whole formula.
    `best` remembers the search, which `cross_validate` and `compare` make again in each fold.
    """
    check_choice("search", search, SEARCHES)
    if by not in [*CRITERIA] and isinstance(by, str) and open_source(data).find(by):
        raise DataError(
            f"In select(), by= is the criterion, one of {listing(CRITERIA)}, and does not group. "
            f"Select on the rows of each {by} in turn."
        )
    check_choice("by", by, CRITERIA)
    model = as_model(formula, keywords, ("search", "by", "folds", "groups", "seed"))
    if model.by is not None or model.quantiles:
        raise DataError(
            "select() chooses the terms of one model, and takes no groups or list of quantiles. "
            "Select on one group's rows, or at one q."
        )
    source = open_source(data)
    if by != "cv" and (groups is not None or not (np.isscalar(folds) and folds == 10)):
        raise DataError("folds= and groups= belong to by='cv'. Add that, or leave them out.")
    with bars.showing(model.progress), warning_once():
        whole = Candidate.read(model, source)
        offered = whole.inputs.formula
        if offered.endogenous:
            raise FormulaError(
                "select() judges terms by how well they predict, which is no reason to keep or "
                "drop them beside instruments. Fit the formula as it is."
            )
        if whole.rows.tally.dropped:
            staying = chain(offered.responses, offered.offsets, *offered.absorbed)
            needed = {name: offered.expressions[name] for name in staying}
            smallest = whole.changed(formula=replace(offered, terms=((),), expressions=needed))
            shared_rows([smallest.frame, whole.frame])
        folding = (_own(folds, "the fold labels"), _own(groups, GROUPS), seed)
        arrays = (n for n in offered.columns if n in model.env and n not in source.names)
        names = {n: pd.Series(whole.table.columns[n], whole.table.index) for n in arrays}
        made = Search(
            _text(offered, offered.terms), whole.inputs.names | names, search, by, *folding
        )
        space, path = _search(made, whole)
        moving, text = space.terms, _text(offered, space.chosen(min(path).subset))
        winner = Candidate.read(model.replace(formula=text, env=model.env), source)
        left_out = lacking(winner.frame, [whole.frame])
        winner = winner.grouped(None if groups is None else whole.column(groups, GROUPS))
        best = winner.model.fit_inputs(winner.leaving_out(left_out).inputs)
    flattered = "p-values and intervals" if isinstance(best, InferentialResult) else "errors"
    note = (
        f"A {SEARCHES[search]} search by {CRITERIA[by]} {_CHOSE} {counted(len(moving), 'term')} "
        f"on these same rows. The {flattered} follow that selection, and so are too optimistic."
    )
    best = type(best)(replace(records(best)[0].with_note(note), search=made))
    score = f"{loss_name(model.distribution)}_cv" if by == "cv" else by
    if search == "best" and isinstance(space.criterion, criteria.Information):
        # The other sizes can take far longer than the best model did, so they wait.
        return Selection(best, partial(_each_size, offered, space, space.criterion, score))
    return Selection(best, _table(offered, space, path, search, score).copy)


def _each_size(
    offered: Formula, space: Subsets, criterion: criteria.Information, score: str
) -> pd.DataFrame:
    return _table(offered, space, branch_and_bound(space, criterion, True), "best", score)


def _table(
    offered: Formula, space: Subsets, path: list[Scored], search: str, score: str
) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "formula": [_text(offered, space.chosen(each.subset)) for each in path],
            "n_terms": [len(each.subset) for each in path],
            score: [each.score for each in path],
        }
    )
    if search != "best":
        sign = "+" if search == "forward" else "-"
        moved = (space.terms[min(a.subset ^ b.subset)] for a, b in pairwise(path))
        table["step"] = ["", *(f"{sign} {term_name(term)}" for term in moved)]
    return table[[each.score < np.inf for each in path]].reset_index(drop=True)


def _own(given: Any, role: str) -> Any:
    return own_vector(role, given) if are_labels(given) and not isinstance(given, str) else given


def candidate_for(given: Any, model: Model, source: Source, scale: str) -> Candidate:
    """The model on these data. If what was given came from a search, it stands for that search."""
    check_choice("scale", scale, get_args(ScoredScale))
    search = records(given)[0].search if isinstance(given, Result) else None
    if isinstance(given, Result) and search is None and _CHOSE in " ".join(records(given)[0].notes):
        raise DataError(
            "This model came from a search that its older file does not hold, so its errors would "
            "be too small. Select again, or pass result.model to judge the chosen formula alone."
        )
    if search is None or model.formula != given.model.formula:
        return replace(Candidate.read(model, source), scale=scale)
    env = type(model.env)({**model.env, **search.names})  # type: ignore[call-arg]
    candidate = Candidate.read(model.replace(formula=search.formula, env=env), source)
    # As columns, the search's own labels follow their rows into each training part.
    for setting in ("folds", "groups"):
        if are_labels(labels := getattr(search, setting)):
            name = f"the search's {setting}"
            candidate = candidate.with_column(name, candidate.column(labels, name))
            search = replace(search, **{setting: name})  # type: ignore[arg-type]
    return replace(candidate, search=partial(_winner, search), scale=scale)


def _winner(search: Search, part: Candidate) -> Terms:
    if GROUPS in part.inputs.roles.clusters:
        search = replace(search, groups=None)  # Those of the outer folds win.
    space, path = _search(search, replace(part, search=None, scale="response"))
    return space.chosen(min(path).subset)


def _search(search: Search, whole: Candidate) -> tuple[Subsets, list[Scored]]:
    space = _space(whole, search)
    if search.direction != "best":
        return space, stepwise(space, search.direction == "forward")
    if isinstance(space.criterion, criteria.Information):
        return space, branch_and_bound(space, space.criterion, False)
    return space, enumerated(space)


def _space(whole: Candidate, settings: Search) -> Subsets:
    """The terms and their criterion, once it is clear that the search can be done."""
    search, by, usable = settings.direction, settings.by, whole.frame.usable
    formula, method = whole.inputs.formula, whole.model.method
    if len(formula.responses) > 1:
        raise FormulaError("select() takes one response. Select for each output in turn.")
    if by != "cv" and not issubclass(METHODS[method].result, InferentialResult):
        raise DataError(f"method={method!r} has no {CRITERIA[by]}. Use by='cv'.")
    if by != "cv" and not (family := whole.model.distribution).has_likelihood:
        raise DataError(f"family={family.name!r} has no {CRITERIA[by]}. Use by='cv'.")
    moving = tuple(filter(None, formula.terms))
    folds = groups = None
    if by == "cv":
        groups = groups_of([whole], usable, settings.folds, settings.groups)
        folds = make_folds(whole, usable, settings.folds, groups, settings.seed)
    quick = criteria.reduces_to_triangles(whole, folds)
    kind: Any = (criteria.RefittedInformation, criteria.Information)[quick]
    if folds is not None:
        kind = (criteria.RefittedError, criteria.Error)[quick]
    if len(moving) > (limit := MAX_STEPWISE_TERMS.get(search, kind.most_terms)):
        remedy = "method='lasso' in fit()" if search == "forward" else "search='forward'"
        raise DataError(
            f"The formula has {len(moving):,} terms, and a {SEARCHES[search]} search by "
            f"{CRITERIA[by]} takes at most {limit:,} for this model. Use fewer, or {remedy}."
        )
    if folds is None:
        criterion = kind(whole, by)
    else:
        criterion = kind(ready_to_fold(whole.grouped(groups), usable), folds)
    space = Subsets(moving, ((),) * (() in formula.terms), criterion)
    if search != "forward" and space.scored(frozenset(range(len(moving)))).score == np.inf:
        raise DataError(
            f"The whole formula has a coefficient for each of the {whole.rows.nobs:,} rows, so its "
            f"{CRITERIA[by]} is undefined. Use fewer terms, or search='forward'."
        )
    return space


def _text(formula: Formula, terms: Terms) -> str:
    """The formula with these terms alone, as text that reads back to them."""

    def spelled(name: str) -> str:
        column = formula.expressions[name].syntax.bare_column
        return written(column) if column is not None and name == display_name(column) else name

    response, _ = split_sides(formula.text) or ("", "")
    right = [":".join(map(spelled, term)) for term in terms if term]
    start = ["0"] if () not in terms else [] if right else ["1"]
    bars = formula.text[split_parts(formula.text).main.end :]
    others = [*formula.offsets, *dict.fromkeys(term.origin.quoted for term in formula.random)]
    return f"{response.strip()} ~ {' + '.join([*start, *right, *others])} {bars}".strip()
