"""What every method promises. A new line in the table of methods is tested here."""

import copy
import pickle
import subprocess
import sys
from numbers import Real

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr
from formulareg.methods import METHODS
from tests.random_models import for_method, random_frame

FORMULA = "y ~ x1 * a + bs(x2, df=4) + log(pos) + k + many"
SETTINGS = {"wls": {"weights": "w"}, "quantile": {"q": 0.8}, "gd": {"tol": 1e-11}}
FIGURES = ["nobs", "rsquared", "mse", "mae", "llf", "sigma2_mle"]


@pytest.fixture(params=METHODS)
def fit(request):
    def fit(data, formula=FORMULA, **settings):
        formula = for_method(formula, request.param)
        return fr.fit(formula, data, request.param, **SETTINGS.get(request.param, {}) | settings)

    return fit


@pytest.fixture
def frame():
    frame = random_frame(np.random.default_rng(0), 240)
    frame["y"] += frame.number / 10
    frame.loc[[3, 50], "x1"] = frame.loc[7, "a"] = np.nan
    return frame


def assert_same(result, expected, frame):
    for name in FIGURES:
        assert getattr(result, name) == approx(getattr(expected, name), rel=1e-7), name
    assert_allclose(result.predict(frame), expected.predict(frame), rtol=1e-7, atol=1e-7)
    for name in ("params", "bse"):
        if hasattr(expected, name):
            pd.testing.assert_series_equal(
                getattr(result, name), getattr(expected, name), atol=1e-6
            )


def test_figures_follow_their_definitions(fit, frame):
    r, used = fit(frame, weights="w"), frame.dropna()
    assert (r.nobs, r.n_dropped) == (237, 3) and r.resid.index.equals(used.index)
    assert_allclose(r.fittedvalues + r.resid, used.y)
    assert r.mse == approx(np.average(r.resid**2, weights=used.w))
    assert r.mae == approx(np.average(abs(r.resid), weights=used.w))
    assert r.rsquared == approx(1 - r.mse / np.cov(used.y, aweights=used.w, ddof=0))
    assert list(r.evaluate(frame)) == approx([r.nobs, r.mse, r.mae, r.rsquared, r.rmse])
    text = str(r)
    assert all(label in text for label in ("R²", "σ² (MLE)", "Log-likelihood", "3 dropped"))
    assert max(map(len, text.splitlines())) <= 80 and "<div" in r._repr_html_()


def test_the_likelihood_is_that_of_its_law(fit, frame):
    from scipy import stats

    r, w = fit(frame, weights="w"), frame.dropna().w
    if r.model.method == "lad":
        distribution = stats.laplace(scale=np.sqrt(r.sigma2_mle / 2) / w)
    elif r.model.method == "quantile":
        kappa = np.sqrt(0.8 / 0.2)
        unit = stats.laplace_asymmetric(kappa)
        distribution = stats.laplace_asymmetric(kappa, scale=np.sqrt(r.sigma2_mle / unit.var()) / w)
    else:
        distribution = stats.norm(scale=np.sqrt(r.sigma2_mle / w))
    if r.model.method == "knn":
        assert r.sigma2_mle == approx(r.loo_mse * w.mean())
    elif r.model.method != "mixed":  # Its rows are not independent.
        assert r.llf == approx(distribution.logpdf(r.resid).sum())


def test_rows_predicted_one_at_a_time_are_the_fitted_values(fit, frame):
    r = fit(frame)
    singly = [r.predict(frame.loc[[label]]).item() for label in r.fittedvalues.index[::8]]
    assert_allclose(singly, r.fittedvalues[::8], rtol=1e-10)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.sample(frac=1, random_state=1),
        lambda f: f[f.columns[::-1]].assign(unused=np.nan),
        lambda f: f.astype({"k": "uint8", "a": "category", "many": object, "pos": object}),
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        lambda f: pl.from_pandas(f).lazy(),
        pa.Table.from_pandas,
        lambda f: f.to_dict("list"),
    ],
    ids="shuffled unused dtypes nullable arrow-backed polars lazy arrow dict".split(),
)
def test_the_form_of_the_data_changes_nothing(fit, frame, change):
    r, expected = fit(change(frame)), fit(frame)
    assert_same(r, expected, frame)
    assert_allclose(np.sort(expected.predict(change(frame))), np.sort(expected.predict(frame)))


def test_frequencies_are_repeated_rows(fit, frame):
    frame.loc[::9, "f"] = 0
    fixed = {"penalty": 0.01} if hasattr(fit(frame), "penalty") else {}  # Folds are random.
    repeated = fit(frame.loc[frame.index.repeat(frame.f)], weights="w", **fixed)
    r = fit(frame, weights="w", freq_weights="f", **fixed)
    assert_same(r, repeated, frame[frame.f > 0])
    assert r.n_dropped == repeated.n_dropped


def test_a_weight_of_zero_leaves_the_row_out(fit, frame):
    frame.loc[::5, "w"] = 0
    formula = "y ~ x1 * a + k"
    assert_same(
        fit(frame, formula, weights="w"), fit(frame[frame.w > 0], formula, weights="w"), frame
    )


@pytest.mark.parametrize("left", ["y + y2", "cbind(y, y2)"])
def test_several_outputs(fit, frame, left):
    frame.loc[9, "y2"] = np.nan
    both, alone = fit(frame, f"{left} ~ x1 + a"), fit(frame.drop(9), "y ~ x1 + a")
    assert_same(both["y"], alone, frame)
    assert both.rsquared["y"] == approx(alone.rsquared) and both.nobs == alone.nobs
    for table in (both.fittedvalues, both.predict(frame), both.evaluate(frame)):
        assert list(table.columns) == ["y", "y2"]
    assert_allclose(both.predict(frame)["y2"], both["y2"].predict(frame))
    assert hasattr(both, "params") == hasattr(alone, "params") and "output y2" in str(both)


def test_neither_the_data_nor_the_result_changes(fit, frame):
    untouched, arrays = frame.copy(), {name: frame[name].to_numpy().copy() for name in frame}
    results, expected = [fit(frame), fit(arrays)], fit(untouched)
    pd.testing.assert_frame_equal(frame, untouched)
    frame.loc[:, ["y", "x1"]] = arrays["y"][:] = arrays["k"][:] = 0
    frame.sort_values("k", inplace=True)
    for r in results:
        residuals = r.resid
        residuals.iloc[0] = 99
        assert_same(r, expected, untouched)
        pd.testing.assert_series_equal(r.resid, expected.resid)
        with pytest.raises(AttributeError, match="never changes"):
            r.rsquared = 1


def test_it_validates_on_its_own_data_only(fit, frame):
    r = fit(frame, weights="w", freq_weights="f")
    assert fr.validate(r, frame).ok
    assert not fr.validate(r, frame.assign(y=frame.y + frame.x3 / 100)).ok


def test_it_saves_pickles_and_copies(fit, frame, tmp_path):
    r = fit(frame.assign(secret="do not keep"), FORMULA.replace("y", "y + y2", 1))
    r.save(tmp_path / "model.json")
    assert b"do not keep" not in pickle.dumps(r)
    for twin in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r)), copy.deepcopy(r)):
        assert twin.predict(frame).equals(r.predict(frame))
        assert str(twin) == str(r) and twin.model == r.model
    assert twin.resid.equals(r.resid)


def test_a_result_says_why_it_lacks_a_name(frame):
    with pytest.raises(AttributeError, match="'knn' fit has no params.*linear"):
        _ = fr.fit("y ~ x1", frame, "knn").params
    with pytest.raises(AttributeError, match="k='cv'"):
        _ = fr.fit("y ~ x1", frame, "knn").path
    with pytest.raises(AttributeError, match="Did you mean 'rsquared'"):
        _ = fr.fit("y ~ x1", frame).r_squared


def test_a_fit_prints_nothing_unless_asked(fit, frame, capfd):
    fit(frame)
    assert capfd.readouterr() == ("", "")


def test_the_import_is_light():
    heavy = {"scipy.stats", "statsmodels", "matplotlib", "numba", "dask", "sklearn"}
    code = f"import formulareg, sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_glance_has_the_scalar_figures(fit, frame):
    r = fit(frame)
    public = {name: getattr(r, name, None) for name in dir(r) if name[0] != "_"}
    scalars = {name: float(value) for name, value in public.items() if isinstance(value, Real)}
    assert r.glance().to_dict() == approx(scalars, nan_ok=True) and set(FIGURES) <= set(scalars)
    both = fit(frame, "y + y2 ~ x1").glance()
    assert both.loc["y"].equals(fit(frame, "y + y2 ~ x1")["y"].glance())


def test_an_offset_is_a_term_with_a_coefficient_of_one(fit, frame):
    r, net = fit(frame, "y ~ x1 + a + offset(x2)"), fit(frame, "I(y - x2) ~ x1 + a")
    assert_allclose(r.predict(frame), net.predict(frame) + frame.x2, atol=1e-7)
    assert_allclose(r.fittedvalues + r.resid, frame.dropna().y)
    assert (r.llf, r.evaluate(frame).mse) == approx((net.llf, net.mse))
    assert fr.cross_validate(r, frame, 3).mse == approx(fr.cross_validate(net, frame, 3).mse)
