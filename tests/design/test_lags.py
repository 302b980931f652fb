"""lag, lead and diff, and the step of time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.cli import main
from formulareg.sklearn import FormulaRegressor
from tests.chunked import in_chunks
from tests.timed import GAPPED, PANEL, SMALL, R, earlier

D = GAPPED.assign(
    g=np.array(list("pqr"))[GAPPED.shuffled % 3], m=GAPPED.z.mask(GAPPED.shuffled == 1)
)
D["code"] = D.state.astype(str)
BY_HAND = D.assign(lx=earlier(D, D.x), dz=D.z - earlier(D, D.z, 2))
LAGGED, PLAIN = "y ~ lag(x) + diff(z, 2)", "y ~ lx + dz"


@pytest.mark.parametrize("seed", range(3))
def test_lags_stay_within_units_and_stop_at_gaps_in_any_order(seed):
    rows = SMALL.sample(frac=1, random_state=seed)
    result = fr.fit("y ~ lag(x) | id", rows, **PANEL)
    assert (result.nobs, result.params["lag(x)"]) == (8, pytest.approx(1.983582, abs=1e-6))
    assert fr.fit("diff(y) ~ diff(x)", rows, **PANEL).params.iloc[1] == pytest.approx(-1.330094)


@pytest.mark.parametrize("formula", R["lags"])
@pytest.mark.filterwarnings("ignore:.* rows were dropped")
def test_lags_equal_fixests(formula):
    result, theirs = fr.fit(formula, D, **PANEL), R["lags"][formula]
    assert result.nobs == theirs["nobs"]
    assert_allclose([result.params, result.bse], [theirs["params"], theirs["bse"]], rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("lag(log1p(z), 2)", lambda: earlier(D, np.log1p(D.z), 2)),
        ("log1p(lead(z, k=1 + 1))", lambda: earlier(D, np.log1p(D.z), -2)),
        ("lag(diff(x))", lambda: earlier(D, D.x - earlier(D, D.x))),
        ("diff(diff(x))", lambda: D.x - 2 * earlier(D, D.x) + earlier(D, earlier(D, D.x))),
        ("diff(x, 3)", lambda: D.x - earlier(D, D.x, 3)),
        ("lag(m)", lambda: earlier(D, D.m)),
        ("lag(x * z ^ 2)", lambda: earlier(D, D.x * D.z**2)),
        ("lag(scale(x))", lambda: earlier(D, (D.x - D.x.mean()) / D.x.std(ddof=0))),
        ("lag(m.fillna(0))", lambda: earlier(D, D.m.fillna(0))),
        ("ifelse(is.na(lag(x)), 0, lag(x))", lambda: earlier(D, D.x).fillna(0)),
        ("I(x * lag(m > 1))", lambda: D.x * earlier(D, (D.m > 1).mask(D.m.isna()).astype(float))),
        ("lag(g)", lambda: earlier(D, D.g)),
        ("C(lag(code))", lambda: earlier(D, D.code).astype("category")),
        ("C(lag(state))", lambda: earlier(D, D.state).astype("category")),
        ("lag(C(state))", lambda: earlier(D, D.state).astype("category")),
        ("lag(relevel(g, 'r'))", lambda: earlier(D, pd.Categorical(D.g, list("rpq")))),
        ("lag(cut(z, c(-1, 1, 2, 99)))", lambda: earlier(D, pd.cut(D.z, [-1, 1, 2, 99]))),
    ],
)
def test_any_expression_or_factor_is_lagged_predicted_and_saved(term, column, tmp_path):
    result, rows = fr.fit(f"y ~ {term}", D, **PANEL), D.assign(made=column())
    expected = fr.fit("y ~ made", rows)
    assert_allclose(result.params, expected.params, rtol=1e-9)
    result.save(tmp_path / "model.json")
    for each in (result, fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(result))):
        assert_allclose(each.predict(D[::-1]), expected.predict(rows[::-1]), rtol=1e-9)


def test_a_basis_and_a_contrast_survive_a_lag(tmp_path):
    basis = fr.design_matrices("y ~ 0 + bs(z, df=3)", D)[1]
    made = {f"b{n}": earlier(D, basis.iloc[:, n]) for n in range(3)}
    rows = D.assign(lg=earlier(D, earlier(D, D.g)), **made)
    result = fr.fit("y ~ lag(lag(C(g, contr.sum))) + lag(bs(z, df=3))", D, **PANEL)
    expected = fr.fit("y ~ C(lg, contr.sum) + b0 + b1 + b2", rows)
    assert_allclose(result.params, expected.params)
    result.save(tmp_path / "model.json")
    assert_allclose(fr.load(tmp_path / "model.json").predict(D), expected.predict(rows))


def test_a_row_that_is_dropped_still_gives_its_lag():
    rows = SMALL.assign(y=SMALL.y.mask(SMALL.t == 1), w=(SMALL.t != 2) * 1.0)
    assert fr.fit("y ~ lag(x)", rows, **PANEL).nobs == 8
    assert fr.fit("y ~ lag(x)", rows, weights="w", **PANEL).nobs == 5


@pytest.mark.filterwarnings("ignore:.* rows were dropped")
def test_time_and_panel_are_left_out_of_the_dot_and_a_row_needs_both():
    rows = SMALL.assign(t=SMALL.t.mask(SMALL.x == 3), id=SMALL.id.mask(SMALL.x == 10))
    result = fr.fit("diff(y) ~ .", rows, **PANEL)
    assert (list(result.params.index), result.nobs) == (["Intercept", "x"], 5)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.arange(1990, 2050, 5), "5"),
        (np.arange(12.0), "1"),
        (pd.date_range("2023-10-31", periods=12, freq="ME"), "1 month"),
        (pd.date_range("2023-01-01", periods=12, freq="BME"), "1 month"),
        (pd.date_range("2023-01-01", periods=12, freq="QS"), "3 months"),
        (pd.period_range("2001", periods=12, freq="Y"), "12 months"),
        (pd.date_range("2024-01-01", periods=12, freq="B"), "1 business day"),
        (pd.date_range("2024-01-01", periods=12, freq="W-MON"), "7 days"),
        (pd.date_range("2024-03-25", periods=12, tz="Europe/Paris"), "1 day"),
        (pd.date_range("2024-10-26 22:00", periods=12, freq="h", tz="Europe/Paris"), "1 hour"),
        (pd.date_range("2024-01-01", periods=12).date, "1 day"),
        (pd.to_timedelta(np.arange(12) * 90, "s"), "90 seconds"),
    ],
)
def test_the_step_is_learned_shown_and_saved(times, step, tmp_path):
    rows = SMALL.assign(t=times).drop(index=6)
    fr.fit("y ~ lag(x)", rows, time="t").save(tmp_path / "model.json")
    result = fr.load(tmp_path / "model.json")
    assert result.nobs == 9
    assert f"Time is t, in steps of {step}." in result.notes
    assert list(result.predict(rows).dropna().index) == [1, 2, 3, 4, 5, 8, 9, 10, 11]
    assert result.predict(rows.loc[[0, 2, 4]]).isna().all()  # Their own step would be twice that.


@pytest.mark.parametrize("make", [pd.date_range, pd.period_range])
def test_an_index_of_dates_serves_lags_and_hac_but_not_folds(make):
    rows = SMALL.set_axis(make("2024-01-01", periods=12, freq="D")).sample(11, random_state=0)
    result = fr.fit("y ~ lag(x)", rows, cov_type="HAC", lags=2)
    named = fr.fit("y ~ lag(x)", rows.assign(day=rows.index), cov_type="HAC", lags=2, time="day")
    assert_allclose(result.bse, named.bse)
    assert_allclose(result.predict(rows), named.predict(rows.assign(day=rows.index)))
    assert fr.cross_validate(result, rows, 3).nobs == result.nobs
    with pytest.raises(fr.DataError, match="index of dates"):
        result.predict(SMALL)


@pytest.mark.parametrize(
    ("formula", "rows", "keywords", "message"),
    [
        ("y ~ lag(x)", SMALL, {}, "Pass time="),
        ("y ~ lag(x)", SMALL, {"time": "t"}, "t 1, .* panel="),
        ("y ~ lag(x)", SMALL.assign(t=SMALL.t // 2), PANEL, "within id a"),
        ("y ~ lag(x)", SMALL.assign(t=SMALL.t / 4), PANEL, "0.25.* dates"),
        ("y ~ lag(x)", SMALL.assign(t=SMALL.t + 202400), PANEL, "202401.* dates"),
        ("y ~ lag(x)", SMALL.assign(t=SMALL.t + 20240100), PANEL, "20240101.* dates"),
        ("y ~ x", SMALL.assign(t=SMALL.t.astype(str) + "a"), PANEL, "numbers or dates"),
        ("y ~ x", SMALL, {"time": SMALL.t}, "column's name"),
        ("y ~ x", SMALL, {"time": "year"}, "lack the column 'year'"),
        ("y ~ lag(x, 1:2)", SMALL, PANEL, "one whole number"),
        ("y ~ lag(x, 0.5)", SMALL, PANEL, "one whole number"),
        ("y ~ lag(x, t)", SMALL, PANEL, "one whole number"),
        ("y ~ lag(x, n=2)", SMALL, PANEL, "k=2"),
        ("y ~ lag(log(x - 2))", SMALL, PANEL, "infinite or undefined"),
        ("y ~ I(2 * lag(poly(x, 2)))", SMALL, PANEL, "Put the lag inside"),
        ("y ~ lag(x)", in_chunks(SMALL, 5), PANEL, "in memory"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, rows, keywords, message):
    with pytest.raises(fr.FormularegError, match=message):
        fr.fit(formula, rows, **keywords)


@pytest.mark.parametrize("role", ["cluster", "panel"])
@pytest.mark.parametrize(
    "term",
    [
        "x.shift(1)",
        "x.diff()",
        "x.pct_change()",
        "x.rolling(2).mean()",
        "np.roll(x, 1)",
        "m.ffill()",
    ],
)
def test_running_from_one_unit_into_the_next_is_refused(term, role):
    with pytest.raises(fr.FormulaError, match=r"Write lag\(x\)"):
        fr.fit(f"y ~ {term}", SMALL.assign(m=SMALL.x.mask(SMALL.x == 20)), **{role: "id"})


def test_shifts_that_keep_to_their_units_are_allowed():
    assert fr.fit("y ~ x.groupby(id).shift(1)", SMALL, panel="id").nobs == 9
    assert fr.fit("y ~ x.groupby(id).shift(1)", SMALL, cluster="t").nobs == 9
    with pytest.raises(fr.FormulaError, match="lag"):
        fr.fit("y ~ x.shift(1)", SMALL).with_cov(cluster="id")
    for formula in ("y ~ x.shift(1) | id", "y ~ x.shift(1) + (1 | id)"):
        with pytest.raises(fr.FormulaError, match="one unit of 'id'"):
            fr.fit(formula, SMALL)


@pytest.mark.filterwarnings("ignore:.* rows were dropped")
def test_the_callers_own_lag_keeps_its_meaning():
    doubled = fr.fit("y ~ lag(x)", SMALL, env={"lag": lambda x: 2 * x}, **PANEL)
    assert_allclose(doubled.params, fr.fit("y ~ I(2 * x)", SMALL).params)
    assert fr.fit("y ~ lag(x, lag)", SMALL, env={"lag": 2}, **PANEL).nobs == 5


def test_a_saved_lag_may_run_only_the_vocabulary(tmp_path):
    with pytest.raises(fr.FormulaError, match="outside the formula vocabulary"):
        fr.fit("y ~ lag(x.apply(float))", SMALL, **PANEL).save(tmp_path / "model.json")


@pytest.mark.parametrize("method", ["ols", "lad", "knn", "lasso", "gd"])
@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_lags_are_columns_that_were_computed_first(method, missing):
    ours = fr.fit(LAGGED, D, method, missing=missing, **PANEL)
    theirs = fr.fit(PLAIN, BY_HAND, method, missing=missing, **PANEL)
    assert_allclose(ours.predict(D), theirs.predict(BY_HAND), rtol=1e-6)
    assert_allclose(ours.evaluate(D), theirs.evaluate(BY_HAND), rtol=1e-6)
    errors = [
        fr.cross_validate(r, d, folds=d.id % 2).mse for r, d in ((ours, D), (theirs, BY_HAND))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-6)


def test_everything_after_the_fit_sees_a_lag_as_an_input(tmp_path):
    ours, theirs = fr.fit(LAGGED, D, **PANEL), fr.fit(PLAIN, BY_HAND, **PANEL)
    assert list(ours.slopes().index) == ["lag(x)", "diff(z, 2)"]
    assert_allclose(ours.slopes(), theirs.slopes())
    assert_allclose(ours.bootstrap(20).bse, theirs.bootstrap(20).bse)
    lines = [r.plot_fit(x).lines[-1].get_xydata() for r, x in ((ours, "lag(x)"), (theirs, "lx"))]
    assert_allclose(*lines)
    assert fr.validate(ours, D).ok
    assert_allclose(
        fr.compare(ours, D, test=D, cv=3), fr.compare(theirs, BY_HAND, test=BY_HAND, cv=3)
    )
    with pytest.warns(fr.FormularegWarning, match="complete for all"):
        paths = [fr.select(r, d, by="cv", folds=3).path for r, d in ((ours, D), (theirs, BY_HAND))]
    assert_allclose(paths[0].mse_cv, paths[1].mse_cv)
    with pytest.raises(fr.DataError, match="in memory"):
        ours.predict(in_chunks(D))


def test_the_adapter_and_the_command_line_take_lags(tmp_path, capsys):
    expected = fr.fit(LAGGED, D, **PANEL).predict(D)
    assert_allclose(FormulaRegressor(LAGGED, **PANEL).fit(D).predict(D), expected)
    data, model = str(tmp_path / "panel.csv"), str(tmp_path / "model.json")
    D.to_csv(data, index=False)
    assert main(["fit", LAGGED, data, "--time", "t", "--panel", "id", "--save", model]) == 0
    capsys.readouterr()
    assert main(["predict", model, data, "--keep", "id"]) == 0
    rows = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    assert_allclose([float(row[1] or "nan") for row in rows], expected)


def test_a_panel_kept_in_the_index_is_told_to_reset_it():
    firms = fr.load_dataset("grunfeld").set_index(["firm", "year"])
    with pytest.raises(fr.DataError, match=r"is in the index.*reset_index"):
        fr.fit("invest ~ lag(value)", firms, panel="firm", time="year")
