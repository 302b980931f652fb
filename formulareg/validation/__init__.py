"""Refit a result with statsmodels or scikit-learn, which share none of our numerics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from formulareg.design.groups import Groups, rows_by_group
from formulareg.design.training import Inputs
from formulareg.errors import DataError, listing, others_unheard, quietly
from formulareg.results.base import Result
from formulareg.results.group_fits import inputs_of
from formulareg.results.several import Several, named_singles, singles, spelled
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
        comparisons = {}
        for prefix, fit, inputs in _with_inputs(result, data):
            designs, source = peer_designs(singles(fit)[0].record, inputs)
            for name, single in named_singles(fit).items():
                if (design := designs.get(single.response)) is None:
                    raise DataError(
                        f"These data give no response {single.response!r}. Pass the fit's."
                    )
                label = ", ".join([*prefix, *[name] * (fit is not single or not prefix)])
                comparisons[label] = compare_with_peer(single, design)
    return Validation(result.model, comparisons, source)


def _with_inputs(result: Any, data: Any) -> Iterator[tuple[list[str], Any, Inputs]]:
    """The result with its inputs, or else each group's after its name."""
    inputs = result.model.inputs(data)
    if result.model.by is None or inputs.table is None:
        yield [], result, inputs
        return
    groups = Groups.of(
        result.model.groups, inputs.source, inputs.table, inputs.roles.missing == "fill"
    )
    if strangers := set(groups.keys) ^ {*result, *result.failed}:
        raise DataError(f"These data and the fit differ in the groups {listing(strangers)}.")
    for number, rows in rows_by_group(groups.numbers(inputs.table)).items():
        if number >= 0 and (key := groups.keys[number]) in result:
            yield [spelled(key)], result[key], inputs_of(inputs, groups, number, rows)
