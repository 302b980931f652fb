"""R's values come from tests/reference/expressions.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulareg as fr

R = json.loads((Path(__file__).parents[1] / "reference/expressions.json").read_text())
TABLE = pd.DataFrame(R["table"]).assign(y=1.0)
TIED = pd.DataFrame(R["tied"]).assign(y=np.sin(np.arange(24)))
nan = np.nan
GAPS = pd.DataFrame(
    {
        "m": [nan, nan, -1, 2, 3, -2],
        "b": [0, 1, 1, 0, 1, 0],
        "g": ["a", None, "b", "a", None, "b"],
        "y": [1, 4, 2, 8, 5, 7],
    }
)


def last_column(term, data, **settings):
    """Its values are NaN in the rows that were dropped."""
    return fr.design_matrices(f"y ~ {term}", data, **settings)[1].iloc[:, -1].reindex(data.index)


def in_chunks(data, rows):
    return lambda: (data.iloc[at : at + rows] for at in range(0, len(data), rows))


@pytest.mark.parametrize(
    "part, backend", [(0, None), (1, None), (2, "numpy_nullable"), (3, "pyarrow")]
)
def test_random_terms_equal_rs_and_so_do_their_names(part, backend):
    data = TABLE.convert_dtypes(dtype_backend=backend) if backend else TABLE
    for term, expected in list(R["terms"].items())[part::4]:
        found = last_column(f"I({term})", data, env={})
        assert_allclose(found, np.array(expected, float), atol=1e-12, err_msg=term)
        again = last_column(found.name.removesuffix("[T.True]"), data, env={})
        assert again.equals(found) and again.name == found.name


@pytest.mark.filterwarnings("ignore:.* rows were dropped")
def test_random_terms_are_the_same_in_chunks():
    data = TABLE.assign(y=np.sin(np.arange(12)))
    for term in [term for term in R["terms"] if "na.rm" not in term][:40]:
        whole, chunked = (fr.fit(f"y ~ I({term})", each) for each in (data, in_chunks(data, 2)))
        assert chunked.nobs == whole.nobs, term
        pd.testing.assert_series_equal(chunked.params, whole.params, atol=1e-9)


@pytest.mark.parametrize("terms", R["designs"])
def test_designs_equal_rs(terms):
    found = fr.design_matrices(f"y ~ {terms}", TIED, env={})[1]
    assert_allclose(found, R["designs"][terms], atol=1e-12)


@pytest.mark.parametrize("digits", R["rounded"])
def test_round_is_rs(digits):
    data = pd.DataFrame({"x": np.array(R["halves"], float), "y": 1})
    assert_allclose(last_column(f"round(x, {digits})", data), R["rounded"][digits], rtol=1e-14)


@pytest.mark.parametrize(
    "term, name, expected",
    [
        ("I(10*k %/% 2)", "I(10 * (k // 2))", [0, 10, 10, 20, 20]),
        ("I(2*k %% 3)", "I(2 * (k % 3))", [2, 4, 0, 2, 4]),
        ("I(7*k %in% c(1, 2))", "I(7 * (k in c(1, 2)))", [7, 7, 0, 0, 0]),
        ("I(k %in% 1:2 + 1)", "I((k in 1:2) + 1)", [2, 2, 1, 1, 1]),
        ("I(-k^2 %% 3 * 2)", "I(-k ** 2 % 3 * 2)", [4, 4, 0, 4, 4]),
        ("I(k * !k > 2)", "I(k * (not k > 2))", [1, 2, 0, 0, 0]),
        ("I(10*k // 2)", "I(10 * k // 2)", [5, 10, 15, 20, 25]),
        ("I(2*k % 3)", "I(2 * k % 3)", [2, 1, 0, 2, 1]),
        ("k.map(lambda v: v + sum(1:2))", "k.map(lambda v: v + sum(1:2))", [4, 5, 6, 7, 8]),
    ],
)
def test_precedence(term, name, expected):
    found = last_column(term, pd.DataFrame({"k": range(1, 6), "y": 1}))
    assert found.tolist() == expected and found.name == name


@pytest.mark.parametrize(
    "term, expected",
    [
        ("ifelse(is.na(m) & b == 1, 2, ifelse(m > 0, 1, 0))", [nan, 2, 0, 1, 1, 0]),
        ("ifelse(b == 1, m, 0)", [0, nan, -1, 0, 3, 0]),
        ("ifelse(no=0, yes=m, test=b == 1)", [0, nan, -1, 0, 3, 0]),
        ("np.where(b == 1, m, 0)", [0, nan, -1, 0, 3, 0]),
        ("np.select([b == 0, m > 0], [5, 6], 7)", [5, nan, 7, 5, 6, 5]),
        ("I(m > 0 & b == 1)", [0, nan, 0, 0, 1, 0]),
        ("I(m > 0 | b == 1)", [nan, 1, 1, 1, 1, 0]),
        ("I(!(m > 0 & b == 1))", [1, nan, 1, 1, 0, 1]),
        ("I(g %in% c('a', NA))", [1, nan, 0, 1, nan, 0]),
        ("I(g.isin(['a']) | b == 0)", [1, nan, 0, 1, nan, 1]),
        ("own(m)", [nan, nan, 1, 1, 1, 1]),
        ("I(own(m) + is.na(m))", [nan, nan, 1, 1, 1, 1]),
        ("ifelse(b == 1, own(m), 0)", [0, nan, 1, 0, 1, 0]),
        ("requiring(own(m), g)", [1, nan, 1, 1, nan, 1]),
        ("m.where(m.notna(), 9)", [9, 9, -1, 2, 3, -2]),
        ("I((m > 0).fillna(True))", [1, 1, 0, 1, 1, 0]),
        ("np.where(m > 0, 1, 0).astype(int)", [nan, nan, 0, 1, 1, 0]),
        ("I((m > 0).shift(1))", [nan, nan, nan, 0, 1, 1]),
        ("ifelse(m > 0, log(m), 0)", [nan, nan, 0, np.log(2), np.log(3), 0]),
        ("I(m > 0 & log(m) > 1)", [nan, nan, 0, 0, 1, 0]),
        ("center(m > 0)", [nan, nan, -0.5, 0.5, 0.5, -0.5]),
        ("I(b + max(m) + min(m))", [1, 2, 2, 1, 2, 1]),
        ("I(b + np.median(m))", [0.5, 1.5, 1.5, 0.5, 1.5, 0.5]),
        ("I(b + (m > 0).mean())", [0.5, 1.5, 1.5, 0.5, 1.5, 0.5]),
        ("I(b + mean(g.isin(['a'])))", [0.5, 1.5, 1.5, 0.5, 1.5, 0.5]),
    ],
)
def test_missing_values(term, expected):
    assert_array_equal(last_column(term, GAPS, env={"own": lambda v: np.ones(len(v))}), expected)


def test_prediction_and_the_notes_keep_the_rows_that_the_fit_keeps():
    r = fr.fit("y ~ ifelse(b == 1, m, 0)", GAPS)
    assert r.predict(GAPS).isna().tolist() == [False, True, False, False, False, False]
    assert r.n_dropped == 1 and "m (1)" in r.notes[0]


def test_undefined_mathematics_in_the_chosen_branch_is_still_an_error():
    with pytest.raises(fr.DataError, match="undefined in row 2"):
        fr.fit("y ~ ifelse(b == 1, log(m), 0)", GAPS)


@pytest.mark.parametrize(
    "term, ends",
    [
        ("I(m > 0 | b == 1)", ["[T.True]"]),
        ("ifelse(m > 0, TRUE, ifelse(b == 1, NA, FALSE))", ["[T.True]"]),
        ("factor(ifelse(m > 0, 1, 0))", ["[T.1]"]),
        ("ifelse(m > 0, 'up', ifelse(b == 1, NA, 'down'))", ["[T.up]"]),
        ("factor(as.integer(m / 2))", ["[T.0]", "[T.1]"]),
        ("interaction(g, 10 - 8 * b)", ["[T.a.10]", "[T.b.10]"]),
    ],
)
def test_levels_are_the_same_beside_missing_values_and_in_chunks(term, ends):
    for data in (GAPS, in_chunks(GAPS, 1)):
        names = fr.fit(f"y ~ {term}", data).params.index[1:]
        assert [name[name.rindex("[") :] for name in names] == ends


def test_select_rebuilds_a_term_with_its_meaning():
    data = TIED.assign(y=10 * (TIED.k // 2) + TIED.y / 10)
    best = fr.select("y ~ I(10*k %/% 2) + z", data).best
    assert best.params["I(10 * (k // 2))"] == pytest.approx(1, abs=0.01)
    assert best.model.fit(data).params.equals(best.params)


@pytest.mark.parametrize(
    "term, message",
    [
        ("relevel(factor(k), ref=2)", "ref='2' or ref='1'"),
        ("C(g, contr.treatment(2))", "for 2 levels"),
        ("C(g, contr.treatment(3, base=4))", "past the last"),
        ("C(g, contr.treatment(3, base=0))", "from 1"),
        ("ns(z, df=2)", "knots="),
        ("I(z - max(z, 0))", "pmax"),
        ("I(z - mean(z, na.rm=FALSE))", "always skips"),
        ("I(k %in% 1:1e12)", "10,000,000"),
        ("I(k %in% 1:z)", "single numbers"),
        ("factor(k, labels=1:2)", "2 labels, and needs one for each level: 0, 1"),
        ("C(g, helmert)", "Write contr.helmert"),
        ("factor(k, levels=1:3, labels=1:3)", "0 is not among"),
        ("as.Date(z)", "no function named 'as.Date'"),
        ("ploy(z, 2)", "Did you mean 'poly'"),
        ("isNA(z)", "Did you mean 'is.na'"),
        ("ln(z)", r"Write log\(x\)"),
        ("arcsinh(z)", "Write np.arcsinh"),
        ("cosech(z)", r"'cosech'\. Pass your own"),
        ("logit(z)", r"'logit'\. Pass your own"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(fr.FormularegError, match=message):
        fr.fit(f"y ~ {term}", TIED, env={})


@pytest.mark.parametrize("term", ["round(z + 0.05, 1)", "scale(z, center=False)", "bs(z, df=5)"])
def test_validate_says_where_patsy_would_read_a_term_otherwise(term):
    report = fr.validate(fr.fit(f"y ~ {term}", TIED), TIED)
    assert report.ok and "follow R here" in " ".join(str(report).split())


@pytest.mark.parametrize("test", ["g == 1", "2 != g", "g > 0", "g %in% c(1, 2)"])
def test_labelled_levels_are_not_compared_with_their_codes(test):
    with pytest.raises(fr.FormulaError, match="Use their labels: 'a', 'b'"):
        fr.fit(f"y ~ I({test} | b == 1)", GAPS.astype({"g": "category"}))


def test_a_variable_does_not_hide_the_function_of_its_name(tmp_path):
    fitted = fr.fit("y ~ I(b %in% c(1, 2))", GAPS, env={"c": GAPS})
    fitted.save(tmp_path / "model.json")
    assert_allclose(fr.load(tmp_path / "model.json").predict({"b": [0, 1]}), [16 / 3, 11 / 3])
    both = fr.design_matrices("y ~ 0 + I(c * (b %in% c(1, 2)))", GAPS, env={"c": 3})[1]
    assert_array_equal(both.iloc[:, 0], 3 * GAPS.b)


@pytest.mark.parametrize(
    "term, same",
    [
        ("splines::ns(z, knots=1.5)", "ns(z, knots=1.5)"),
        ("g:stats::poly(z, 2)", "g:poly(z, 2)"),
        ("I(-base::exp(k)^2)", "I(-exp(k)^2)"),
        ("C(g, sum)", "C(g, contr.sum)"),
        ("C(g, poly)", "C(g, contr.poly)"),
    ],
)
def test_other_spellings(term, same):
    ours, theirs = (fr.design_matrices(f"y ~ {each}", TIED)[1] for each in (term, same))
    assert_array_equal(ours, theirs)


def test_signif():
    data = {"x": [0, 0.15, 0.25, -2.5, 1250, 1350, 98765.4, 1e-300], "y": np.zeros(8)}
    data = pd.DataFrame(data)
    assert_allclose(last_column("signif(x, 1)", data), [0, 0.2, 0.2, -2, 1e3, 1e3, 1e5, 1e-300])
    assert_allclose(last_column("signif(x, 2)", data)[4:7], [1200, 1400, 99000])


def test_labels_follow_the_levels_of_the_training_rows(tmp_path):
    data = pd.DataFrame({"k": [8, 8, 6, 6, 4, 4], "y": [1.0, 3, 4, 6, 9, 11]})
    for rows in (data, in_chunks(data, 2)):
        r = fr.fit("y ~ 0 + factor(k, labels=c('low', 'mid', 'high'))", rows)
        assert r.means("k").estimate.to_dict() == pytest.approx({"low": 10, "mid": 5, "high": 2})
        r.save(tmp_path / "model.json")
        assert_allclose(fr.load(tmp_path / "model.json").predict({"k": [8]}), 2)
