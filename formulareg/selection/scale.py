"""One scale for the errors of several models, and the figures that a family adds to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formulareg.design.frame import Frame
from formulareg.errors import DataError
from formulareg.inference.classification import Outcomes, log_losses
from formulareg.numerics.arrays import EPSILON, Bools, Floats
from formulareg.numerics.families import Binomial, Family, NegativeBinomial, theta_of
from formulareg.record import Record
from formulareg.results.scoring import Predictions
from formulareg.selection.candidate import Candidate


def within(values: Any, rows: Bools) -> Any:
    return values if values is None or rows.all() else values[rows]


def responses(frame: Frame, names: Iterable[str], chosen: Bools) -> list[Floats]:
    return [within(frame.values[name].data, chosen) for name in names]


def require_one_scale(candidates: list[Candidate], labels: list[Any], shared: Bools) -> None:
    first = candidates[0]
    for label, candidate in zip(labels[1:], candidates[1:], strict=True):
        pair = f"{labels[0]!r} and {label!r}"
        kinds = [_kind(each.model.distribution) for each in (candidates[0], candidate)]
        if kinds[0] != kinds[1]:
            raise DataError(
                f"{pair} have different families, {' and '.join(kinds)}, so their deviances are "
                "not on one scale. Give every model the same family, or compare their aic, or "
                "the mse of evaluate() on held-out rows."
            )
        for role in ("weights", "freq"):
            if not _equal(getattr(first.frame, role), getattr(candidate.frame, role)):
                raise DataError(
                    f"{pair} have different weights, so their errors are not on one scale. Give "
                    "every model the same weights and freq_weights."
                )
        ours, theirs = (
            responses(each.frame, each.rows.schema.responses, shared) for each in (first, candidate)
        )
        if len(ours) != len(theirs) or not all(map(_equal, ours, theirs)):
            names = " and ".join(
                " + ".join(each.rows.schema.responses) for each in (first, candidate)
            )
            raise DataError(
                f"{pair} have different responses, {names}, so their errors are not on one "
                "scale. Give every model the same response. To set y beside log(y) or sqrt(y), "
                "pass scale='original'."
            )


def _kind(family: Family) -> str:
    """What decides the deviance. Neither the link nor a fitted dispersion does."""
    power = f" of power {vars(family)['power']:g}" if family.name == "tweedie" else ""
    return family.name.removeprefix("quasi") + power


def _equal(a: Floats | None, b: Floats | None) -> bool:
    """None stands for ones."""
    a, b = (np.ones(1) if each is None else each for each in (a, b))
    return bool(np.all(a == b) or np.all((a == b) | (np.isnan(a) & np.isnan(b))))


def common_family(records: Iterable[Record]) -> Family:
    """A worse negative binomial gets a smaller theta, and by it a smaller deviance. So all are
    judged at the largest."""
    families = [each.solution.family for each in records]
    if isinstance(families[0], NegativeBinomial):
        return max(families, key=theta_of)
    return max(families, key=lambda each: not each.is_linear)


def rescored(scores: Predictions, families: Sequence[Family]) -> Predictions:
    """With the deviances of these families, one for each output, if they have a theta."""
    if not isinstance(families[0], NegativeBinomial):
        return scores
    y = np.maximum(scores.predictions + scores.residuals, 0)
    losses = map(lambda family, *rows: family.deviance(*rows), families, y, scores.predictions)
    return replace(scores, losses=np.array(list(losses)))


def at_bound(family: Family, scores: Predictions) -> Bools:
    """(n,) The rows with a mean that was moved inside its range for the deviance."""
    means = scores.predictions
    if family.name == "gaussian":
        return np.zeros(means.shape[1], dtype=bool)
    return np.logical_or.reduce(family.at_bound(means) | (means == 1 / EPSILON))


def classification(
    family: Family, y: Floats, scores: Predictions, output: int, weights: Floats
) -> dict[str, float]:
    """The figures of a binomial, from the rows that have weight."""
    if not isinstance(family, Binomial):
        return {}
    used = weights > 0
    y, weights = y[used], weights[used]
    outcomes = Outcomes.of(y, scores.predictions[output, used], weights)
    log_loss = float(weights @ log_losses(y, scores.losses[output, used]) / weights.sum())
    return {"log_loss": log_loss, "auc": outcomes.auc, "accuracy": outcomes.accuracy}
