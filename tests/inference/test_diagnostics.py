"""Slopes at awkward values, and checks that raise no false alarm. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import formulareg as fr


@pytest.fixture
def skewed():
    rng = np.random.default_rng(0)
    x = rng.lognormal(5, 2.5, 500) * (rng.random(500) > 0.2)
    dates = pd.Timestamp("2020-03-01") + pd.to_timedelta(np.arange(500) // 100 * 365, "D")
    return pd.DataFrame({"x": x, "date": dates, "y": np.log1p(x) + rng.normal(size=500)})


def test_the_slope_of_a_log_at_zero(skewed):
    r = fr.fit("y ~ log1p(x)", skewed)
    expected = r.params["log1p(x)"] * np.mean(1 / (1 + skewed.x))
    assert r.slopes().estimate["x"] == approx(expected, rel=1e-9)


@pytest.mark.filterwarnings("ignore:.*boundary knots")
@pytest.mark.parametrize("term", ["bs(x, df=6)", "ns(x, df=4)", "I(x**3)", "poly(log1p(x), 3)"])
def test_slopes_of_curves_in_a_skewed_column(skewed, term):
    r, h = fr.fit(f"y ~ {term}", skewed), 1e-6 * (1 + skewed.x)
    up, down = (r.predict({"x": skewed.x + step}) for step in (h, -h))
    assert r.slopes().estimate["x"] == approx(np.mean((up - down) / (2 * h)), rel=1e-6)


@pytest.mark.parametrize("term", ["floor(x / 10 + 0.55)", "date.dt.year", "sign(x)", "sqrt(x)"])
@pytest.mark.parametrize("at", [None, {"x": 0}])
def test_a_step_has_no_slope(skewed, term, at):
    with pytest.raises(fr.DataError, match="has no slope"):
        fr.fit(f"y ~ {term} + x", skewed).slopes(at=at)


def test_collinearity_that_the_formula_makes_is_no_alarm():
    rng = np.random.default_rng(0)
    f = pd.DataFrame({"g": rng.choice(list("abc"), 200), "year": rng.integers(1990, 2020, 200)})
    f = f.assign(y=rng.normal(size=200), z=rng.normal(50, 1, 200))
    pd.testing.assert_frame_equal(*(fr.fit(f"y ~ {n} + g + year", f).vif() for n in "01"))
    for terms in ("0 + g + year", "year + I(year**2) + z", "year * z", "g * year"):
        assert not fr.fit(f"y ~ {terms}", f).check().table.flagged["collinearity"]
    twin = f.assign(z=f.year + f.z)
    assert fr.fit("y ~ year + I(year**2) + z", twin).check().table.flagged["collinearity"]


def test_only_a_series_is_flagged_for_autocorrelation(skewed):
    ranked = skewed.sort_values("y").assign(t=np.arange(500))
    assert not fr.fit("y ~ x", ranked).check().table.flagged["autocorrelation"]
    assert fr.fit("y ~ x + t", ranked).check().table.flagged["autocorrelation"]
    assert fr.fit("y ~ x", ranked, cov_type="HAC").check().table.flagged["autocorrelation"]


def test_a_wide_plot_ranks_by_effect():
    rng = np.random.default_rng(0)
    f = pd.DataFrame(rng.normal(size=(300, 50))).add_prefix("x").assign(area=np.arange(300) * 1e4)
    ax = fr.fit("y ~ .", f.assign(y=f.area / 1e5 + rng.normal(size=300))).plot_coefficients()
    assert "area" in [label.get_text() for label in ax.get_yticklabels()]
