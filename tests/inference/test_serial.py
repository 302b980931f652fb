"""HAC and Driscoll-Kraay errors, resamples and the check of autocorrelation, in time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from tests.chunked import in_chunks
from tests.timed import GAPPED, PANEL, SMALL, R


def by_definition(formula, rows, cov_type, lags):
    y, x = (each.to_numpy() for each in fr.design_matrices(formula, rows))
    w, t, units = (rows[name].to_numpy()[:, None] for name in ("w", "t", "id"))
    bread = np.linalg.inv(x.T @ (w * x))
    scores = w * x * (y - x @ bread @ x.T @ (w * y))
    kernel = np.maximum(1 - abs(t - t.T) / (lags + 1), 0) * (
        (units == units.T) | (cov_type == "DK")
    )
    return bread @ scores.T @ kernel @ scores @ bread


@pytest.mark.parametrize("formula", ["y ~ x + C(id)", "y ~ x | id"])
@pytest.mark.parametrize(("cov_type", "error"), [("HAC", 0.741304), ("DK", 0.815928)])
def test_known_errors_in_any_row_order(formula, cov_type, error):
    for rows in (SMALL, SMALL.sample(frac=1, random_state=1)):
        fitted = fr.fit(formula, rows, cov_type=cov_type, lags=1, **PANEL)
        later = fr.fit(formula, rows).with_cov(cov_type, lags=1, **PANEL)
        assert [fitted.bse["x"], later.bse["x"]] == pytest.approx([error] * 2, abs=1e-6)


@pytest.mark.parametrize("cov_type", ["HAC", "DK"])
@pytest.mark.parametrize("lags", [0, 1, 4])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + C(id)"])
def test_gaps_weights_and_a_large_factor(formula, lags, cov_type, tmp_path):
    rows = GAPPED.assign(t=GAPPED.t + 2 * (GAPPED.t > 5))
    expected = by_definition(formula, rows, cov_type, lags)
    for data in (rows, in_chunks(rows)):
        fitted = fr.fit(formula, data, weights="w", cov_type=cov_type, lags=lags, **PANEL)
        fitted.save(tmp_path / "model.json")
        later = fr.fit(formula, data, weights="w").with_cov(cov_type, lags=lags, **PANEL)
        for result in (later, fr.load(tmp_path / "model.json")):
            assert_allclose(result.bse, np.sqrt(expected.diagonal()), rtol=1e-8)
        assert_allclose(fitted.cov_params(), expected, rtol=1e-7, atol=1e-12)
    assert fr.validate(fitted, rows).ok


@pytest.mark.parametrize("cov_type", ["HAC", "DK"])
@pytest.mark.parametrize(
    ("name", "formula", "keywords"),
    [
        ("ols", "y ~ x + z", {}),
        ("within", "y ~ x + z + C(id)", {}),
        ("weighted", "y ~ x + z | id", {"weights": "w"}),
        ("poisson_within", "count ~ x + z | id", {"family": "poisson"}),
        ("poisson", "count ~ x + z", {"family": "poisson"}),
    ],
)
def test_errors_equal_fixests(name, formula, keywords, cov_type):
    rows = pd.DataFrame(R["balanced"]["data"]).sample(frac=1, random_state=0)
    result = fr.fit(formula, rows, cov_type=cov_type, lags=2, **PANEL, **keywords)
    assert_allclose(result.bse[["x", "z"]], R["balanced"][name][cov_type], rtol=1e-6)


def test_driscoll_kraay_equals_sandwichs():
    result = fr.fit("y ~ x + z", GAPPED, cov_type="DK", lags=2, time="t")
    assert_allclose(result.bse, R["dk"], rtol=1e-9)
    assert "t(7)" in str(result)
    counts = fr.fit("count ~ x + z", GAPPED, family="poisson", cov_type="DK", lags=2, time="t")
    assert_allclose(counts.bse, R["dk_poisson"], rtol=1e-6)
    assert fr.validate(counts, GAPPED).ok


def test_driscoll_kraay_counts_frequencies_and_has_no_error_for_a_period():
    repeated = GAPPED.loc[GAPPED.index.repeat(GAPPED.unit_w)]
    ours = fr.fit("y ~ x + C(t)", GAPPED, freq_weights="unit_w", cov_type="DK", time="t")
    assert_allclose(ours.bse, fr.fit("y ~ x + C(t)", repeated, cov_type="DK", time="t").bse)
    assert list(ours.bse.dropna().index) == ["x"]
    assert "rests on one period" in " ".join(ours.notes)


def test_without_time_hac_keeps_the_order_of_the_rows_and_says_so():
    plain = fr.fit("y ~ x", SMALL, cov_type="HAC", lags=2)
    timed = fr.fit("y ~ x", SMALL.assign(t=range(12))[::-1], cov_type="HAC", lags=2, time="t")
    assert_allclose(plain.bse, timed.bse)
    assert ["order of the rows" in " ".join(each.notes) for each in (plain, timed)] == [True, False]
    within = fr.fit("y ~ x", SMALL.sort_values("t"), cov_type="HAC", lags=2, panel="id")
    counted = SMALL.assign(t=SMALL.groupby("id").cumcount())
    assert_allclose(within.bse, fr.fit("y ~ x", counted, cov_type="HAC", lags=2, **PANEL).bse)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.with_cov("HAC", time="t"), "same time.* panel="),
        (lambda r: r.with_cov("DK"), "Pass time="),
        (lambda r: r.with_cov("DK", time="t", lags=5), "number of periods"),
        (lambda r: r.with_cov("HAC", time="y"), "dates"),
        (lambda r: r.with_cov("HC1", time="t"), "belong to"),
        (
            lambda r: (
                r.model.replace(formula="y ~ lag(x)", **PANEL).fit(SMALL).with_cov("HAC", time="x")
            ),
            "change the lags",
        ),
    ],
)
def test_errors_that_cannot_follow_time_are_refused(call, message):
    with pytest.raises(fr.DataError, match=message):
        call(fr.fit("y ~ x", SMALL))


def simulated(units, periods, rho, common=0.0, seed=0):
    """x and the noise are AR(1) within units, with a share that all units have in common."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(2, periods, units)) + common * rng.normal(size=(2, periods, 1))
    for t in range(1, periods):
        shocks[:, t] += rho * shocks[:, t - 1]
    t, unit = np.divmod(np.arange(units * periods), units)
    rows = pd.DataFrame({"t": t, "id": unit, "x": shocks[0].ravel(), "y": shocks.sum(0).ravel()})
    return rows.sample(frac=1, random_state=seed)


@pytest.mark.parametrize(
    ("units", "periods", "common", "cov_type"),
    [(1, 900, 0, "HAC"), (20, 60, 0, "HAC"), (8, 200, 2, "DK")],
)
def test_resamples_follow_time_and_panel(units, periods, common, cov_type):
    rows = simulated(units, periods, 0.8, common)
    result = fr.fit("y ~ x", rows, cov_type=cov_type, lags=9, **PANEL)
    resampled = result.bootstrap(300).bse["x"]
    assert resampled == pytest.approx(result.bse["x"], rel=0.15)
    assert resampled > 1.4 * fr.fit("y ~ x", rows).bse["x"]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(id)", "y ~ x | id"])
@pytest.mark.parametrize("rho", [0, 0.4])
def test_the_check_follows_time_and_allows_for_unit_effects(formula, rho):
    table = fr.fit(formula, simulated(300, 5, rho), **PANEL).check().table
    assert table.flagged["autocorrelation"] == (rho > 0)


def test_the_check_of_a_shuffled_series_is_that_of_the_sorted_one():
    rows = simulated(1, 80, 0.5)
    fits = fr.fit("y ~ x", rows, time="t"), fr.fit("y ~ x", rows.sort_values("t"))
    assert_allclose(*(each.check().table.statistic["autocorrelation"] for each in fits))
