"""Rank decisions against exact arithmetic, on simulated designs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr

pytestmark = pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
FAULTS = Path(__file__).parent.parent / "faults"
PRIME = 2**31 - 1

# Each term, and whole numbers that span the same columns beside an intercept.
TERMS = {
    "x": lambda f: f[["X"]],
    "z": lambda f: f[["Z"]],
    "v": lambda f: f[["V"]],
    "tot": lambda f: f.X + f.Z,
    "gap": lambda f: f.X - f.Z,
    "size": lambda f: f.SIZE,
    "poly(x, 2)": lambda f: np.c_[f.X, f.X**2],
    "poly(z, 3)": lambda f: np.c_[f.Z, f.Z**2, f.Z**3],
    "bs(v, knots=[0.0], degree=2)": lambda f: np.c_[f.V, f.V**2, f.V.clip(0) ** 2],
    **{f"C({n})": lambda f, n=n: pd.get_dummies(f[n]) for n in ("id", "nest", "cross", "sex")},
    "C(sex):C(cross)": lambda f: pd.get_dummies(f.sex * 1000 + f.cross),
    "C(nest, Sum)": lambda f: pd.get_dummies(f.nest),
}


def exact_rank(matrix):
    """By elimination modulo a large prime."""
    matrix, rank = matrix.astype(np.int64) % PRIME, 0
    while matrix.size:
        if len(rows := matrix[:, 0].nonzero()[0]):
            pivot = matrix[rows[0]] * pow(int(matrix[rows[0], 0]), -1, PRIME) % PRIME
            matrix[rows] = (matrix[rows] - matrix[rows, :1] * pivot) % PRIME
            rank += 1
        matrix = matrix[:, 1:]
    return rank


def random_design(seed):
    rng = np.random.default_rng(seed)
    levels = int(rng.choice([rng.integers(2, 30), rng.integers(30, 300), rng.integers(300, 401)]))
    rows = int(levels * rng.uniform(1.5, 4)) + 40
    f = pd.DataFrame(rng.integers(-300, 300, (rows, 3)), columns=["X", "Z", "V"])
    f["id"] = rng.permutation(np.arange(rows) % levels)
    f["nest"], f["sex"] = f.id // rng.integers(2, 12), f.id % 2
    f["cross"] = rng.integers(0, rng.choice([2, 5, 60]), rows)
    f["SIZE"] = rng.integers(0, 1000, levels)[f.id]
    offset = rng.choice([0, 0, 0, 1e3, 1e6])
    f["x"], f["z"], f["v"], f["size"] = f.X / 100 + offset, f.Z / 100, f.V / 100, f.SIZE / 10
    f["tot"], f["gap"] = f.x + f.z, f.x - f.z
    f["w"] = rng.lognormal(0, rng.choice([0, 1, 2, 3]), rows)
    f["y"] = f.z + f.v + f.sex + rng.normal(size=rows)
    terms = list(rng.choice(list(TERMS), rng.integers(3, 8), replace=False))
    if seed % 3 == 0:  # A redundant column, then an independent one, beside many dummies.
        terms = ["x", "z", "tot", "v", "C(id)"]
    whole = np.column_stack([*(TERMS[term](f) for term in terms), np.ones(rows, int)])
    return f, "y ~ " + " + ".join(terms), whole


def check_design(seed, method="ols"):
    f, formula, whole = random_design(seed)
    r = fr.fit(formula, f, method, weights="w")
    assert r.params.notna().sum() == exact_rank(whole), formula
    assert_allclose(r.predict(f), r.fittedvalues, rtol=1e-9, atol=1e-9)
    if method == "ols":
        roots = np.sqrt(f.w.to_numpy())
        scaled = whole * roots[:, None]
        scaled /= np.linalg.norm(scaled, axis=0)
        residuals = f.y * roots - scaled @ np.linalg.lstsq(scaled, f.y * roots, rcond=1e-11)[0]
        assert r.ssr == approx(residuals @ residuals, rel=1e-6), formula


@pytest.mark.parametrize("seed", [*range(100, 150), 205, 255])
def test_the_rank_is_exact_and_training_rows_are_on_the_span(seed):
    check_design(seed)


@pytest.mark.parametrize("method", ["ols", "lad", "gd"])
def test_a_redundant_column_costs_no_independent_one(method):
    weighted = pd.read_parquet(FAULTS / "redundant_weighted.parquet")
    r = fr.fit("y ~ x + z + tot + v + C(id)", weighted, method, weights="w")
    assert r.aliased == ["tot"]
    if method != "lad":
        assert (r.params["v"], r.rsquared) == approx((3.074659, 0.976817), abs=2e-6)
    plain = pd.read_parquet(FAULTS / "redundant_plain.parquet")
    r = fr.fit("y ~ x + C(id) + poly(x, 2) + C(id2)", plain, method)
    assert r.aliased == ["poly(x, 2)[0]"]


def test_light_rows_are_on_the_span():
    data = pd.read_parquet(FAULTS / "uneven_weights.parquet")
    r = fr.fit("y ~ C(nest) + poly(x, 2) + C(id)", data, weights="w")
    assert_allclose(r.predict(data), r.fittedvalues)
    assert r.predict(data.assign(nest=data.nest.iloc[::-1].to_numpy())).isna().mean() > 0.9


@pytest.mark.parametrize("units", [20, 400])
@pytest.mark.parametrize(
    "terms",
    ["sex + x + C(id)", "C(id) + x + sex", "sex * C(t) + C(id)", "sex + C(id) * C(t > 1)"],
)
def test_a_factor_that_is_constant_within_units_has_no_coefficient(units, terms):
    rng, ids = np.random.default_rng(0), np.arange(5 * units) // 5
    f = pd.DataFrame({"id": ids, "t": np.arange(len(ids)) % 5, "x": rng.normal(size=len(ids))})
    f = f.assign(sex=np.where(ids % 3, "f", "m"), y=rng.normal(size=len(ids)))
    r = fr.fit(f"y ~ {terms}", f)
    assert r.aliased == ["sex[T.m]"] and "sex does not vary within id" in " ".join(r.notes)
    assert "does not vary within id" in " ".join(fr.table([r]).notes) and fr.validate(r, f).ok
    if terms.startswith("sex"):
        assert r.anova(type=1).loc["sex", "sum_sq"] == approx(
            fr.fit("y ~ 1", f).ssr - fr.fit("y ~ sex", f).ssr
        )


@pytest.mark.parametrize("levels", [2, 3])
def test_an_interaction_gives_way_to_the_blocks_that_it_is_confounded_with(levels):
    a, b, copy = np.indices((levels, levels, 2)).reshape(3, -1)
    data = {
        "a": a,
        "b": b,
        "block": (a + b) % levels + levels * copy,
        "y": np.sin(a + 3 * b + copy),
    }
    r = fr.fit("y ~ C(a) * C(b) + C(block)", data)
    assert len(r.aliased) == levels - 1 and all(":" in name for name in r.aliased)


def test_a_treatment_gives_way_to_the_cells_that_hold_it():
    state, year, copy = np.indices((8, 6, 2)).reshape(3, -1)
    data = {"state": state, "year": year, "on": (state > 3) & (year > 2), "y": np.sin(state + copy)}
    for cells in ("C(state):C(year)", "C(state) * C(year)"):
        assert fr.fit(f"y ~ on + {cells}", data).aliased == ["on[T.True]"]
