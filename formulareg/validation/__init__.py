"""Refit a result with statsmodels or scikit-learn, which share none of our numerics."""

from __future__ import annotations

from typing import Any

from formulareg.errors import DataError, others_unheard, quietly
from formulareg.results.base import Result
from formulareg.results.several import Several, singles
from formulareg.validation.comparison import Validation
from formulareg.validation.design import peer_designs
from formulareg.validation.peers import compare_with_peer

__all__ = ["Validation", "validate"]


def validate(result: Any, data: Any) -> Validation:
    """Fit the result's formula to the data with statsmodels, and set the two side by side.

    `.ok` says whether they agree to 1e-6 on all that both define alike, and `.table` has every
    figure. KNN is compared with scikit-learn.
    """
    if not isinstance(result, Result | Several):
        raise DataError(f"validate() takes a result and its data, not a {type(result).__name__}.")
    with others_unheard(), quietly():  # The peers warn of what the table then shows.
        designs, source = peer_designs(singles(result)[0].record, data)
        comparisons = {}
        for single in singles(result):
            if single.response not in designs:
                raise DataError(f"These data give no response {single.response!r}. Pass the fit's.")
            comparisons[single.response] = compare_with_peer(single, designs[single.response])
    return Validation(result.model, comparisons, source)
