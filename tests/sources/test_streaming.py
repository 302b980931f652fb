"""Rows that come in chunks give the answers of the same rows in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import formulareg as fr
from formulareg.formula import sample as sampling
from tests.chunked import FITS, assert_close, assert_same_fit, in_chunks, sample

DATA = sample()
CHUNKS = in_chunks(DATA)


def test_matches_statsmodels():
    ours = fr.fit("y ~ x + z * g", CHUNKS, weights="w")
    theirs = smf.wls("y ~ x + z * g", DATA, weights=DATA.w).fit()
    assert_close(ours.params.rename(None), theirs.params)
    assert_close(ours.bse.rename(None), theirs.bse)


@pytest.mark.parametrize(("formula", "settings"), FITS)
def test_methods(formula, settings):
    assert_same_fit(fr.fit(formula, CHUNKS, **settings), fr.fit(formula, DATA, **settings))


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_cross_validated_penalty(method):
    found, expected = (fr.fit("y ~ x + z + g", data, method) for data in (CHUNKS, DATA))
    assert found.penalty == pytest.approx(expected.penalty)
    assert_same_fit(found, expected, 1e-7)


@pytest.mark.parametrize("batch_size", [None, 1, 32])
def test_descent_reaches_least_squares(batch_size):
    found = fr.fit("y ~ x + z + g", CHUNKS, "gd", batch_size=batch_size)
    np.testing.assert_allclose(found.params, fr.fit("y ~ x + z + g", DATA).params, atol=1e-4)


def test_lad_on_more_rows_than_it_holds():
    data = sample(60_000)
    found, expected = (fr.fit("y ~ x + z", each, "lad") for each in (in_chunks(data, 7000), data))
    assert_same_fit(found, expected)


@pytest.mark.parametrize("settings", [{}, {"cluster": "firm"}])
def test_huge_factor(settings):
    data = sample(8000).assign(id=np.arange(8000) // 4)
    formula = "y ~ x + C(id) + g"
    data.loc[-9 + len(data) :, "g"] = "b"
    assert_same_fit(
        fr.fit(formula, in_chunks(data, 999), **settings), fr.fit(formula, data, **settings), 1e-7
    )


@pytest.mark.parametrize(
    "term",
    [
        *("center(x)", "scale(late)", "poly(x, 3)", "poly(x, z, degree=2)", "bs(z, df=6)"),
        *("ns(late, df=4)", "cr(x, df=4, constraints='center')", "cut(z, 3)", "C(firm, Sum)"),
        *("poly(center(log(z)), 2):g", "bs(scale(x), df=5)", "I(x > 0)", "I(word == 'u')"),
        *("word.str.len()", "center(word.str.len())", "x + offset(z)", "relevel(g, 'c')"),
    ],
)
def test_terms(term):
    assert_same_fit(fr.fit(f"y ~ {term}", CHUNKS), fr.fit(f"y ~ {term}", DATA))


@pytest.mark.parametrize("frequencies", [None, "f"])
def test_knots_are_exact_when_the_sketch_is_coarse(monkeypatch, frequencies):
    monkeypatch.setattr(sampling, "EDGES", 7)
    data = DATA.assign(z=DATA.z.round(1))
    for formula in ("y ~ bs(x, df=9)", "y ~ ns(z, df=5)"):
        found = fr.fit(formula, in_chunks(data), freq_weights=frequencies)
        assert_same_fit(found, fr.fit(formula, data, freq_weights=frequencies))


def test_chunks_of_one_row(d):
    assert_same_fit(fr.fit("y ~ scale(x) + g", in_chunks(d, 1)), fr.fit("y ~ scale(x) + g", d))


def test_types_that_differ_between_chunks(d):
    def chunks():
        yield {"y": [1, 2], "k": [1, 2], "word": [np.nan, np.nan]}
        yield {"y": d.y, "k": [1.0, 2.0, 2.5, np.nan] * 2, "word": list("aabbaabb")}

    whole = pd.concat(map(pd.DataFrame, chunks()))
    for formula in ("y ~ C(k)", "y ~ k + word.str.upper()", "y ~ k + word"):
        assert_same_fit(fr.fit(formula, chunks), fr.fit(formula, whole))


@pytest.mark.parametrize(("term", "message"), [("k", "'\\?'"), ("C(k)", "numbers in some chunks")])
def test_numbers_that_turn_to_text(d, term, message):
    chunks = [d.assign(k=[1, 2] * 4), d.assign(k=["1", "?"] * 4)]
    with pytest.raises(fr.DataError, match=message):
        fr.fit(f"y ~ {term}", lambda: chunks)


@pytest.mark.parametrize("rows", [1, 97])
@pytest.mark.parametrize(
    "term",
    ["I(x - x.mean())", "x.shift(1)", "x.rank()", "pd.qcut(x, 3)", "demean(x)", "x.cumsum()"],
)
def test_terms_that_depend_on_other_rows_are_refused(term, rows):
    env = {"demean": lambda x: x - x.mean(), "pd": pd}
    with pytest.raises(fr.FormulaError, match="depends on other rows"):
        fr.fit(f"y ~ {term}", in_chunks(DATA, rows), env=env)


def test_what_cannot_stream_says_why():
    with pytest.raises(fr.DataError, match="its model is the rows themselves"):
        fr.fit("y ~ x", CHUNKS, "knn")
    with pytest.raises(fr.DataError, match="must be columns"):
        fr.fit("y ~ x", CHUNKS, weights=DATA.w)


def test_everything_a_result_offers():
    formula = "y ~ poly(x, 2) + z * g + lost"
    found, expected = fr.fit(formula, CHUNKS), fr.fit(formula, DATA)
    new = DATA.drop([5, 300])
    assert str(found.summary()) == str(expected.summary())
    for ask in (
        lambda r: r.resid,
        lambda r: r.fittedvalues,
        lambda r: r.anova(),
        lambda r: r.anova(type=3),
        lambda r: r.influence(),
        lambda r: r.slopes(),
        lambda r: r.slopes("z", by="g"),
        lambda r: r.with_cov("HC2").bse,
        lambda r: r.with_cov(cluster="firm").bse,
    ):
        assert_close(ask(found), ask(expected), 1e-7)
    assert_close(found.evaluate(in_chunks(new)), expected.evaluate(new))
    assert_close(
        found.predict(in_chunks(new), interval="prediction"),
        expected.predict(new, interval="prediction"),
    )
    for ours, theirs in zip(*(fr.design_matrices(formula, x) for x in (CHUNKS, DATA)), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.reset_index(drop=True),
        lambda frame: pl.from_pandas(frame),
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
        lambda frame: frame.to_dict("list"),
    ],
)
def test_rows_are_numbered_on_through_chunks_of_any_kind(convert):
    found = fr.fit("y ~ late + g + word", lambda: map(convert, CHUNKS()))
    assert_close(found.resid, fr.fit("y ~ late + g + word", DATA).resid)


def test_chunks_keep_their_own_labels(d):
    assert fr.fit("y ~ x", lambda: [d[4:], d[:4]]).resid.index.tolist() == [4, 5, 6, 7, 0, 1, 2, 3]


def test_a_bare_iterator_is_refused():
    with pytest.raises(fr.DataError, match="function that returns a fresh iterator"):
        fr.fit("y ~ x", CHUNKS())
    with pytest.raises(fr.DataError, match="must return an iterator of tables"):
        fr.fit("y ~ x", lambda: DATA)


@pytest.mark.parametrize("count", [1, 2, 3, 20])
def test_an_iterator_that_is_not_fresh_is_caught(d, count):
    fitted = fr.fit("y ~ x", d)
    for use in (lambda data: fr.fit("y ~ x", data), fitted.predict, fitted.evaluate):
        shared = iter([d] * count)
        with pytest.raises(fr.DataError, match="not fresh"):
            use(lambda shared=shared: (chunk for chunk in shared))


def test_rows_that_change_are_caught():
    chunks = [DATA]
    fitted = fr.fit("y ~ x", lambda: chunks)
    for changed, message in [
        (DATA[1:], "600 rows, and then 599"),
        (DATA.assign(x=DATA.x + 1e-9), "different numbers"),
        (DATA[::-1], "different orders"),
    ]:
        chunks[0] = changed
        with pytest.raises(fr.DataError, match=message):
            _ = fitted.resid


@pytest.mark.parametrize("chunks", [[], [DATA[:0]], [DATA.assign(x=np.nan)], [DATA.assign(g=None)]])
def test_no_rows(chunks):
    with pytest.raises(fr.DataError, match="no tables|no rows|No rows"):
        fr.fit("y ~ x + g", lambda: chunks)


def passes(formula, then=lambda result: None, **settings):
    """How often the data are read to their end."""
    count = 0

    def chunks():
        nonlocal count
        yield from in_chunks(LONG, 50_000)()
        count += 1

    then(fr.fit(formula, chunks, **settings))
    return count


LONG = sample(150_000)  # A small job spends a pass more, on the last digits.


@pytest.mark.parametrize(
    ("formula", "settings", "expected"),
    [
        ("y ~ x + log(z)", {}, 1),
        ("y + y2 ~ x", {"weights": "w", "freq_weights": "f"}, 1),
        ("y ~ x * C(f) + C(firm)", {}, 2),
        ("y ~ x + I(x + 1e-7 * z)", {}, 3),
        ("y ~ x + relevel(lost, 'p')", {}, 3),
        ("y ~ center(x)", {}, 2),
        ("y ~ scale(x)", {}, 3),
        ("y ~ poly(x, 3)", {}, 5),
        ("y ~ cut(x, 3)", {}, 3),
        ("y ~ bs(x, df=5)", {}, 5),
        ("y ~ ns(x, df=5)", {}, 5),
        ("y ~ bs(x, knots=[0])", {}, 2),
        ("y ~ 0 + cr(x, df=4)", {}, 2),
        ("y ~ x", {"then": lambda r: r.bse}, 1),
        ("y ~ x", {"then": lambda r: r.bse, "cov_type": "HC3"}, 2),
        ("y ~ x", {"then": lambda r: r.bse, "cluster": "firm"}, 2),
        ("y ~ x", {"then": lambda r: r.bse, "cov_type": "HAC", "lags": 2}, 2),
        ("y ~ x", {"then": lambda r: str(r.summary())}, 2),
        ("y ~ x", {"then": lambda r: r.resid}, 3),
        ("y ~ x + z", {"method": "lasso", "penalty": 0.1}, 1),
        ("y ~ x + z", {"method": "lasso"}, 3),
        ("y ~ x + z", {"method": "lad"}, 4),
        ("y ~ x + z", {"method": "gd", "batch_size": 32, "epochs": 2, "tol": None}, 7),
        ("y ~ x + z", {"method": "gd", "batch_size": 32, "epochs": 3, "tol": None}, 9),
    ],
)
def test_passes_are_as_documented(formula, settings, expected):
    assert passes(formula, **settings) == expected
