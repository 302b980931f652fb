"""The compiled loops against plain numpy, and merged states against the whole."""

import gc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import formulareg as fr
from formulareg import progress
from formulareg.numerics import arrays, compiling
from formulareg.numerics.gram import Basis, cross_products
from formulareg.numerics.moments import Moments
from tests.random_models import random_frame


def test_products_of_sparse_designs(monkeypatch):
    monkeypatch.setattr(arrays, "SMALL_CELLS", 0)
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 60, 40)) * (rng.random((2, 60, 40)) < 0.1)
    core, held = rng.normal(size=(40, 40)), [sparse.csr_array(each) for each in (left, right)]
    assert_allclose(arrays.column_products(*held), left.T @ right, atol=1e-13)
    forms = arrays.row_forms(held[0], core, held[1])
    assert_allclose(forms, np.diag(left @ core @ right.T), atol=1e-13)


@pytest.fixture
def rows():
    frame = random_frame(np.random.default_rng(0), 300)
    return fr.fit("y ~ x1 * many + a", frame, weights="w").record.rows


def test_merged_cross_products_are_those_of_the_dense_design(rows):
    block, basis = rows.take(slice(None)), Basis.for_rows(rows)
    first, *others = (cross_products(basis, [piece]) for piece in block.pieces(70))
    columns = np.c_[block.to_dense(), block.y[0]]
    columns[:, [*rows.layout.dense, -1]] -= basis.shift
    assert_allclose(sum(others, first).matrix, columns.T * block.w @ columns, atol=1e-10)


def test_moments_of_cached_rows(rows):
    block, moments = rows.take(slice(None)), Moments.of(rows.cached("F", step=70))
    columns = np.c_[block.to_dense(), block.y[0]]
    assert_allclose(moments.means, np.average(columns, axis=0, weights=block.w))
    assert_allclose(
        moments.variances, np.cov(columns.T, aweights=block.w, ddof=0).diagonal(), atol=1e-14
    )


@pytest.mark.parametrize("count", [1, 4, 10, 11, 17, 18, 25, 26])
def test_self_products_by_dots_and_slabs(count):
    table = np.random.default_rng(count).integers(-9, 9, (count, 4100))
    assert (arrays.self_products(table.astype(float)) == table @ table.T).all()


def test_only_our_own_compiling_is_announced(capsys):
    def double(x):
        return 2 * x

    with progress.showing(True):
        assert numba.njit(double)(1) == 2
        assert not capsys.readouterr().err
        double.__module__ = "formulareg.example"
        assert numba.njit(double)(1) == 2
    assert capsys.readouterr().err.count(compiling.COMPILING) == 1
    assert gc.isenabled()
