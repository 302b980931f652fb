"""Stacks of small matrices, one for each of G groups: arrays (k, k, G), with the groups last.

A stack also stands for a block-diagonal matrix (kG, kG), in which effect i of group g has the
place iG + g. Loops run over k, so each step is one long vector operation.
"""

from __future__ import annotations

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats, Matrix, scale_rows, sparse

# A pivot that keeps a smaller share of its column is rounding, as in a group with one row.
EMPTY_PIVOT = 32 * EPSILON


def product(left: Floats, right: Floats) -> Floats:
    return left * right if len(left) == 1 else np.einsum("ij...,jk...->ik...", left, right)


def transposed(stack: Floats) -> Floats:
    return stack.swapaxes(0, 1)


def cholesky(stack: Floats) -> Floats:
    """Lower L with LL' = each matrix. An empty pivot gives a column of zeros."""
    lower = np.zeros(stack.shape)
    for j in range(len(stack)):
        column = stack[j:, j] - np.einsum("ikg,kg->ig", lower[j:, :j], lower[j, :j])
        pivot = np.where(column[0] > EMPTY_PIVOT * stack[j, j], column[0], np.inf)
        lower[j:, j] = column / np.sqrt(pivot)
    return lower


def inverse(lower: Floats) -> Floats:
    """Of each lower triangle, with zeros for an empty pivot."""
    result = np.zeros(lower.shape)
    for j in range(len(lower)):
        np.divide(1, lower[j, j], out=result[j, j], where=lower[j, j] > 0)
        if j:
            result[j, :j] = -result[j, j] * np.einsum("kg,kig->ig", lower[j, :j], result[:j, :j])
    return result


def inverse_root(stack: Floats) -> tuple[Floats, float]:
    """For each M, the inverse of the Cholesky factor of I + MM'; and Σ log|I + MM'|.

    Rotations take in M a column at a time. In MM' itself, a huge variance would swamp the rest.
    """
    width = len(stack)
    lower = np.zeros(stack.shape)
    lower[range(width), range(width)] = 1
    for column in transposed(stack):
        for j in range(width):
            pivot = np.sqrt(lower[j, j] ** 2 + column[0] ** 2)
            if j + 1 < width:
                cos, sin, below, rest = (
                    lower[j, j] / pivot,
                    column[0] / pivot,
                    lower[j + 1 :, j],
                    column[1:],
                )
                lower[j + 1 :, j], column = cos * below + sin * rest, cos * rest - sin * below
            lower[j, j] = pivot
    return inverse(lower), 2 * float(np.log(lower.diagonal()).sum())


def times(stack: Floats, matrix: Matrix) -> Matrix:
    """The block-diagonal matrix times another, (kG, q). Column-major is quickest."""
    if len(stack) == 1:
        return scale_rows(matrix, stack[0, 0])
    if not isinstance(matrix, np.ndarray):
        return as_sparse(stack) @ matrix
    columns = matrix.T.reshape(-1, *stack.shape[1:])
    return np.einsum("ijg,qjg->qig", stack, columns).reshape(matrix.shape[::-1]).T


def as_sparse(stack: Floats) -> Matrix:
    width, _, levels = stack.shape
    size = width * levels
    columns = np.tile(np.arange(size).reshape(width, levels).T.ravel(), width)
    entries = stack.transpose(0, 2, 1).ravel(), columns, np.arange(size + 1) * width
    return sparse().csr_array(entries, shape=(size, size))


def diagonal_blocks(matrix: Matrix, start: int, width: int, levels: int) -> Floats:
    """The stack within a symmetric matrix, whose block-diagonal part begins at `start`."""
    stack = np.empty((width, width, levels))
    for lag in range(width):
        diagonal = matrix.diagonal(lag * levels)[start : start + (width - lag) * levels]
        for i, entries in enumerate(diagonal.reshape(-1, levels)):
            stack[i, i + lag] = stack[i + lag, i] = entries
    return stack


def by_effect(matrix: Matrix, width: int) -> list[Matrix]:
    """The rows of a matrix (kG, q) as k matrices (G, q)."""
    levels = matrix.shape[0] // width
    return [matrix] if width == 1 else [matrix[i * levels : (i + 1) * levels] for i in range(width)]
