import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr

R = json.loads((Path(__file__).parents[1] / "reference/lm.json").read_text())


def columns(formula, data, **settings):
    return fr.design_matrices(formula, data, **settings)[1]


@pytest.mark.parametrize("power", ["x**2", "x^2", "log(x)^2", "(x)**3"])
def test_a_bare_power_is_refused(d, power):
    with pytest.raises(fr.FormulaError, match=r"I\(.*\*\*\d\).*poly\("):
        fr.fit(f"y ~ x + {power}", d)


@pytest.mark.parametrize(
    "formula, names",
    [
        ("y ~ (x + z)^2", "x z x:z"),
        ("y ~ (x + z)**2", "x z x:z"),
        ("y ~ .", "g[T.b] g[T.c] x z w"),
        ("y ~ . - z - g", "x w"),
        ("log(y) ~ . - y - g", "x z w"),
        ("y ~ (. - g)^2", "x z w x:z x:w z:w"),
        ("y ~ x %in% g", "x:g[a] x:g[b] x:g[c]"),
        ("y ~ relevel(factor(g), ref='b')", "[T.a] [T.c]"),
        ("y ~ as.factor(w)", "as.factor(w)[T.2] [T.3] [T.4]"),
        ("y ~ cut(x, c(0, 4, Inf))", "[T.(4,Inf]]"),
        ("y ~ C(g, contr.sum)", "[S.a] [S.b]"),
        ("\n  y ~ x +\n z\n", "x z"),
    ],
)
def test_r_spellings(d, formula, names):
    found = columns(formula, d).columns[1:]
    assert all(ours.endswith(name) for ours, name in zip(found, names.split(), strict=True))


def test_dot_leaves_out_weights_and_clusters(d):
    r = fr.fit("y ~ .^2", d, weights="w", cluster="g")
    assert list(r.params.index) == ["Intercept", "x", "z", "x:z"]


@pytest.mark.parametrize(
    "term, expected",
    [
        ("I(x^2)", lambda d: d.x**2),
        ("I(2*x^2 + 1)", lambda d: 2 * d.x**2 + 1),
        ("I(-x^2)", lambda d: -(d.x**2)),
        ("I(x^-1)", lambda d: 1 / d.x),
        ("log(x)", lambda d: np.log(d.x)),
        ("log(x, 2)", lambda d: np.log2(d.x)),
        ("sqrt(abs(x - z))", lambda d: np.sqrt(abs(d.x - d.z))),
        ("np.sin(x)", lambda d: np.sin(d.x)),
        ("I(x %% 3 + x %/% 3)", lambda d: d.x % 3 + d.x // 3),
        ("I(x > 2 & z < 5 | w == 4)", lambda d: (d.x > 2) & (d.z < 5) | (d.w == 4)),
        ("I(!x > 2)", lambda d: d.x <= 2),
        ("I(2 < x < 6)", lambda d: d.x.between(3, 5)),
        ("I(g %in% c('a', 'c'))", lambda d: d.g != "b"),
        ("I((g == 'a^b') == FALSE & x > 1)", lambda d: d.x > 1),
        ("ifelse(x > 4, z, 0)", lambda d: d.z.where(d.x > 4, 0)),
        ("pmax(x - 4, 0)", lambda d: (d.x - 4).clip(lower=0)),
        ("g.map({'a': 1, 'b': 2, 'c': 4})", lambda d: d.g.map({"a": 1, "b": 2, "c": 4})),
        ("x.apply(lambda z: z**2)", lambda d: d.x**2),
        ("Q('x')", lambda d: d.x),
        ("poly(x, 2, raw=TRUE)", lambda d: d.x**2),
        ("bs(x, df=3)[:, 2]", lambda d: ((d.x - 1) / 7) ** 3),
    ],
)
def test_what_a_term_computes(d, term, expected):
    assert_allclose(columns(f"y ~ {term}", d).iloc[:, -1], expected(d).astype(float), atol=1e-15)


@pytest.mark.parametrize(
    "formula", ["y - z ~ x", "y ~ x - typo", "y ~ x - z", "y ~ x + y", "y ~ x:y"]
)
def test_what_would_mean_something_else(d, formula):
    with pytest.raises(fr.FormulaError):
        fr.fit(formula, d)


def test_arithmetic_on_the_left_and_offsets(d):
    assert fr.fit("I(y - z) ~ x", d).params["x"] == approx(1.690476)
    r = fr.fit("y ~ x + offset(z)", d)
    assert r.params["x"] == approx(1.690476)
    assert_allclose(r.fittedvalues + r.resid, d.y)
    assert_allclose(r.predict(d), r.params.iloc[0] + r.params["x"] * d.x + d.z)


def test_nesting_numbers_is_pointed_out(d):
    assert "I(x/z)" in str(fr.fit("y ~ x/z", d)) and not fr.fit("y ~ g/x", d).notes


def test_poly_is_rs(d):
    assert list(fr.fit("y ~ poly(x, 2)", d).params) == approx([9.125, 14.427363, 2.700309])


@pytest.mark.parametrize("term", R["bases"])
def test_bases_equal_rs_at_fit_and_beyond(term):
    engel, expected = fr.load_dataset("engel").iloc[:40], R["bases"][term]
    r = fr.fit(f"foodexp ~ {term}", engel.assign(row=np.arange(40) % 7))
    assert_allclose(r.params, expected["coef"], rtol=1e-9)
    with warnings.catch_warnings(action="ignore"):
        predicted = r.predict({"income": [100, 800, 3000], "row": [0, 3, 9]})
    assert_allclose(predicted, np.array(expected["new"], dtype=float), rtol=1e-9)


ODD_NAMES = [
    "class",
    "lambda",
    "Solar.R",
    "µg",
    "C",
    "I",
    "Q",
    "np",
    "log",
    "in",
    "inf",
    "größe",
    "m²",
]


@pytest.mark.parametrize("name", [*ODD_NAMES, "`unit price`", "`2020`", "`a:b`", "`it's`"])
def test_odd_column_names(d, name):
    data = d.rename(columns={"x": name.strip("`")})
    assert fr.fit(f"y ~ {name}", data).params.iloc[1] == approx(2.226190)
    r = fr.fit(f"y ~ I({name}^2) + np.log({name}) + log({name} + 1) + C(g) + Q('z')", data)
    expected = fr.fit("y ~ I(x**2) + np.log(x) + log(x + 1) + C(g) + z", d)
    assert_allclose(r.predict(data), expected.fittedvalues)
    assert len(fr.fit("y ~ .", data).params) == 6


def test_a_column_named_intercept_keeps_a_name_of_its_own(d):
    r = fr.fit("y ~ Intercept", d.rename(columns={"x": "Intercept"}))
    assert r.params.to_dict() == {"Intercept": approx(-0.892857), "`Intercept`": approx(2.226190)}


def test_the_callers_names(d):
    def damp(values):
        values[values > 100] = 0  # Our copy, not the caller's column.
        return values / (values + half)

    half, knots, x, outside = 3, [3, 5], "not the column", np.arange(8.0) ** 3
    r = fr.fit("y ~ damp(x) + bs(z, knots=knots, degree=1) + I(w * half)", d)
    plain = fr.fit("y ~ I(x / (x + 3)) + bs(z, knots=[3, 5], degree=1) + w", d)
    assert_allclose(r.predict(d), plain.fittedvalues)
    with pytest.raises(fr.DataError, match="'outside'"):
        fr.fit("y ~ outside", d).predict(d)
    with pytest.raises(fr.FormulaError, match="no column named 'half'"):
        fr.fit("y ~ I(x * half)", d, env={})
    assert fr.fit("y ~ I(x * half)", d, env={"half": 2}).params.iloc[1] == approx(2.226190 / 2)
    assert x and knots and len(outside)


def test_imported_twins_do_not_replace_the_vocabulary(d):
    import math

    import patsy

    env = {"log": math.log, "poly": np.poly, "bs": patsy.bs, "C": 1.0, "patsy": patsy}
    formula = "y ~ log(x) + poly(z, 2) + C(g)"
    assert_allclose(columns(formula, d, env=env), columns(formula, d))
    assert fr.fit("y ~ patsy.center(x)", d, env=env).predict(d.iloc[7:]).item() == approx(16.916667)


def test_two_thousand_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2400, 2001))).add_prefix("v")
    r = fr.fit("v0 ~ " + " + ".join(data.columns[1:]) + " - 1", data)
    assert_allclose(r.resid @ data.iloc[:, 1:], 0, atol=1e-8)
    assert list(r.params.index) == list(data.columns[1:])


def test_long_chains_keep_patsys_order_and_intercept():
    import patsy

    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3, 61))).add_prefix("v")
    for _ in range(20):
        added = [f"+ v{n}" for n in rng.permutation(60) + 1]
        removed = [f"- {term[2:]}" for term in added[:20]]
        formula = " ".join(
            ["v0 ~ v1", *added[:30], rng.choice(["+ 0", "- 1", "+ 1"]), *removed, *added[10:]]
        )
        assert (
            list(columns(formula, data))
            == patsy.dmatrices(formula, data)[1].design_info.column_names
        )


THIRTY = " + ".join(f"v{n}" for n in range(30))


@pytest.mark.parametrize(
    "right",
    [
        f"({THIRTY})**20",
        "*".join(f"v{n}" for n in range(30)),
        "(" * 500 + "v1" + ")" * 500,
        "I(" + "v1 + " * 5000 + "v1)",
        ":".join(f"v{n}" for n in range(20)),
        "+".join(["v1"] * 50_000),
        "bs(v1, df=10**9)",
        "poly(v1, v2, v3, v4, v5, degree=50)",
        "bs(v1, df=900):bs(v2, df=900)",
        "C(v1):C(v2):C(v3)",
    ],
    ids=range(10),
)
def test_limits_are_refused(right):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 31))).add_prefix("v")
    with pytest.raises(fr.FormularegError, match=r"limit|at most|from \d+ to"):
        fr.fit(f"v30 ~ {right}", data)


PIECES = (
    "x y z g w . ~ + - * / : ^ ** ( ) ( ) [ ] , 0 1 2 0.5 1e9 ` ' \" = == > & | ! % %in% # $ \\ "
    "I( C( log( poly( bs( ns( cr( cut( te( center( scale( offset( cbind( factor( relevel( Q( "
    "np. .mean() .shift(1) df= Sum TRUE None 'a' lambda if in é \n \0 {} 9**9**9 x[0] 01 1_"
).split(" ")


@pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
@pytest.mark.parametrize("seed", range(8))
def test_any_string_fits_or_raises_our_error(d, seed):
    rng, fitted = np.random.default_rng(seed), 0
    for _ in range(600):
        text = rng.choice(["", " "]).join(rng.choice(PIECES, rng.integers(1, 7)))
        text += ")" * max(text.count("(") - text.count(")"), 0)
        formula = rng.choice(
            ["y ~ {}", "y ~ x + {}", "y ~ I(x {})", "y ~ bs(x, {})", "y ~ C(g, {})", "{} ~ x", "{}"]
        )
        with suppress(fr.FormularegError):
            fitted += bool(str(fr.fit(str(formula).format(text), d, env={})))
    assert fitted


def test_a_dot_takes_twenty_thousand_columns():
    values = np.random.default_rng(0).normal(size=(3, 20_002))
    frame = pd.DataFrame(values).add_prefix("x ").rename(columns={"x 0": "y"})
    y, x = fr.design_matrices("y ~ . - `x 1`", frame)
    assert list(x.columns) == ["Intercept", *frame.columns[2:]]
    assert np.array_equal(np.c_[y, x.iloc[:, 1:]], np.delete(values, 1, axis=1))
