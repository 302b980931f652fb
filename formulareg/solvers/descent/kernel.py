"""The compiled loop of stochastic descent. Importing this module loads numba."""

from __future__ import annotations

from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.compiling import kernel


@kernel("reassoc", "contract")
def sweep(
    table: Floats,
    dense: int,
    output: int,
    codes: Ints,
    values: Floats,
    starts: Ints,
    weights: Floats,
    order: Ints,
    threshold: float,
    batch_size: int,
    anchor: Floats,
    drift: Floats,
    steps: Floats,
    moved: Floats,
    pending: Floats,
    mass: Floats,
    touched: Ints,
    counts: Ints,
) -> None:
    """Visit rows of the table, (m, k + t), and add their steps to `moved`.

    A row pulls column j by w x (ψ(r) - ψ(r at the anchor)), plus its share of the anchor's full
    gradient: w drift for a dense column, and w x² drift for one of a group, so that a step
    touches only the row's non-zeros. An unfinished batch waits for the next call: `pending`
    holds its pulls, `mass` its Σwx², `touched` its group columns, and `counts` the number of
    its rows and of those columns.
    """
    filled, waiting = counts[0], counts[1]
    groups = len(codes)
    for row in order:
        before, change = table[row, output], 0.0
        for j in range(dense):
            before -= table[row, j] * anchor[j]
            change += table[row, j] * moved[j]
        for group in range(groups):
            j = starts[group] + codes[group, row]
            value = values[group, row] if len(values) else 1.0
            before -= value * anchor[j]
            change += value * moved[j]
        weight = weights[row]
        now = min(max(before - change, -threshold), threshold)
        pull = weight * (now - min(max(before, -threshold), threshold))
        for group in range(groups):
            j = starts[group] + codes[group, row]
            value = values[group, row] if len(values) else 1.0
            if weight * value * value > 0:
                if mass[j] == 0:
                    touched[waiting] = j
                    waiting += 1
                mass[j] += weight * value * value
                pending[j] += value * (pull + weight * value * drift[j])
        filled += 1
        if filled < batch_size:
            for j in range(dense):
                pending[j] += pull * table[row, j] + weight * drift[j]
            continue
        for j in range(dense):
            moved[j] += steps[j] * (pending[j] + pull * table[row, j] + weight * drift[j])
            pending[j] = 0.0
        for place in range(waiting):
            j = touched[place]
            # Standardised, a rare level would leap far past the rows that pull it.
            moved[j] += pending[j] * min(steps[j], 0.5 / (groups * mass[j]))
            pending[j], mass[j] = 0.0, 0.0
        filled, waiting = 0, 0
    counts[0], counts[1] = filled, waiting
