"""How well predicted probabilities tell successes from failures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from formulareg.numerics.arrays import Floats

# Past this many distinct predictions, merged chunks pool neighbours, so that memory is bounded.
MOST_DISTINCT = 2_000_000


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The weight of successes and of failures at each prediction. Those of chunks add up."""

    predictions: Floats  # Distinct and ascending.
    successes: Floats
    failures: Floats

    @classmethod
    def of(cls, y: Floats, predictions: Floats, weights: Floats) -> Outcomes:
        """y is each row's share of successes."""
        return cls._summed(predictions, weights * y, weights * (1 - y))

    @classmethod
    def _summed(cls, predictions: Floats, successes: Floats, failures: Floats) -> Outcomes:
        distinct, places = np.unique(predictions, return_inverse=True)
        return cls(
            distinct, *np.array([np.bincount(places, each) for each in (successes, failures)])
        )

    def __add__(self, other: Outcomes) -> Outcomes:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = self._summed(*map(np.concatenate, pairs))
        if len(both.predictions) <= MOST_DISTINCT:
            return both
        # Neighbours merge in runs of equal length, and no run crosses the threshold of one half.
        runs = np.arange(len(both.predictions)) // (2 * len(both.predictions) // MOST_DISTINCT)
        runs += both.predictions > 0.5
        means = np.bincount(runs, both.predictions) / np.maximum(np.bincount(runs), 1)
        return self._summed(means[runs], both.successes, both.failures)

    @property
    def auc(self) -> float:
        """The chance that a success is given a higher probability than a failure. Ties halve."""
        pairs = self.successes.sum() * self.failures.sum()
        below = np.cumsum(self.failures) - self.failures / 2
        return float(self.successes @ below / pairs) if pairs else np.nan

    @property
    def accuracy(self) -> float:
        """The share that is right when probabilities above one half predict success."""
        right = np.where(self.predictions > 0.5, self.successes, self.failures).sum()
        return float(right / (self.successes.sum() + self.failures.sum()))

    @property
    def roc(self) -> Floats:
        """(2, k) The rates of false and of true positives, as the threshold falls."""
        counts = np.cumsum([np.r_[0, self.failures[::-1]], np.r_[0, self.successes[::-1]]], axis=1)
        return counts / np.maximum(counts[:, -1:], np.finfo(float).tiny)

    def binned(self, count: int) -> Floats:
        """(4, k) In bins of about equal weight: that, the expected and observed successes, and
        the variance of the latter."""
        weights, p = self.successes + self.failures, self.predictions
        bins = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(int)
        parts = (weights, weights * p, self.successes, weights * p * (1 - p))
        sums: Floats = np.array([np.bincount(bins, each) for each in parts])
        return sums[:, sums[0] > 0]


def log_losses(y: Floats, deviances: Floats) -> Floats:
    """The cross-entropy of each row, for one trial, from its deviance."""
    return deviances / 2 + special.entr(y) + special.entr(1 - y)
