"""What the plots draw, against statsmodels, scikit-learn, scipy and plain numpy."""

import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Lasso
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

import formulareg as fr
from formulareg import plot_errors, plot_fits
from formulareg.methods import METHODS
from formulareg.plotting import shown
from tests.random_models import for_method

AWKWARD = ["a_b", "_a", "<b>", "50%", "$x$", "a|b", r"$\frac$"]


@pytest.fixture(autouse=True)
def leaves_matplotlib_alone(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda *_: pytest.fail("A plot called show()."))
    plt.get_backend()
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


def dots(ax):
    (drawn,) = (c for c in ax.collections if isinstance(c, mpl.collections.PathCollection))
    return np.asarray(drawn.get_offsets())


def band(ax):
    """The lower and the upper edge of the first band, at each x."""
    x, y = ax.collections[0].get_paths()[0].vertices.T
    return pd.Series(y).groupby(x).agg(["min", "max"]).to_numpy()


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label().startswith(label))
    return np.array(found.get_data(), dtype=float)


def texts(artists):
    return [text.get_text() for text in artists]


def title(ax):
    return " ".join(ax.get_title().split())


def in_chunks(table, size):
    return lambda: (table.iloc[at : at + size] for at in range(0, len(table), size))


def test_importing_the_package_leaves_matplotlib_unloaded():
    code = "import sys, formulareg; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("method", METHODS)
def test_every_method_plots_its_own_predictions(simulated, method):
    formula = for_method("sales ~ TV + radio + diet", method, "I(newspaper // 20)")
    result = fr.fit(formula, simulated, method, weights="newspaper")
    ax = result.plot_fit(at={"diet": "light"})
    x, y = line(ax, "fit")
    new = pd.DataFrame({"TV": x, "radio": simulated.radio.median(), "diet": "light"})
    assert_allclose(y, result.predict(new.assign(newspaper=1e6)))  # No group's effect.
    assert_allclose(dots(ax), simulated[["TV", "sales"]])
    assert len(ax.collections) == 1 + hasattr(result, "bse")
    last = result.plot().axes[3]
    assert ("leverage" if hasattr(result, "influence") else "Observed") in title(last)
    assert_allclose(dots(result.plot_surface()), simulated[["TV", "radio"]])


def test_residual_plots_match_statsmodels(simulated):
    root = np.sqrt(simulated.newspaper)
    theirs = smf.wls("sales ~ TV + diet", simulated, weights=simulated.newspaper).fit()
    leverage = (np.linalg.qr(theirs.model.wexog)[0] ** 2).sum(axis=1)
    standard = theirs.resid_pearson / np.sqrt(1 - leverage)
    figure, axes = plt.subplots(2, 2)
    assert fr.fit("sales ~ TV + diet", simulated, weights="newspaper").plot(axes) is figure
    scores = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    expected = [
        (theirs.fittedvalues, theirs.resid * root),
        (scores, np.sort(standard)),
        (theirs.fittedvalues, np.sqrt(np.abs(standard))),
        (leverage, standard),
    ]
    for ax, pair in zip(axes.flat, expected, strict=True):
        assert_allclose(dots(ax).T, pair)
    assert set(texts(axes[0, 0].texts)) == set(map(str, np.argsort(-np.abs(standard))[:3]))


def test_cooks_contours_separate_the_influential_row():
    engel = fr.load_dataset("engel")
    ax = fr.fit("foodexp ~ income", engel).plot().axes[3]
    cooks = smf.ols("foodexp ~ income", engel).fit().get_influence().cooks_distance[0]
    h, r = line(ax, "1")[:, :200]
    leverage, standard = dots(ax).T
    assert_allclose(r**2 * h / (1 - h) / 2, 1)
    assert np.array_equal(np.abs(standard) > np.interp(leverage, h, r), cooks > 1)


def test_knn_shows_leave_one_out_residuals(simulated):
    x, y = simulated[["TV", "radio"]] + np.random.default_rng(0).random((200, 2)), simulated.sales
    x, y = x[:40], y[:40]
    result = fr.fit("sales ~ TV + radio", x.assign(sales=y), "knn", k=1, standardize=False)
    left_out = cross_val_predict(KNeighborsRegressor(1), x, y, cv=LeaveOneOut())
    assert_allclose(dots(result.plot().axes[0]).T, [left_out, y - left_out], atol=1e-12)


def test_frequencies_act_as_repeated_rows(d):
    counted = fr.fit("y ~ x + z + g", d, freq_weights="w")
    repeated = fr.fit("y ~ x + z + g", d.loc[d.index.repeat(d.w)])
    a, b = counted.plot_fit(), repeated.plot_fit()
    assert title(a) == title(b) and "z = 4, g = b" in title(a)
    assert_allclose(band(a), band(b))
    areas = a.collections[1].get_sizes()
    assert_allclose(areas / areas[0], d.w)
    a, b = counted.plot().axes, repeated.plot().axes
    assert_allclose(dots(a[1]), dots(b[1]))
    assert_allclose(a[0].lines[1].get_xydata(), b[0].lines[1].get_xydata(), atol=1e-12)


@pytest.mark.parametrize(("interval", "edges"), [("confidence", "mean"), ("prediction", "obs")])
def test_the_band_matches_statsmodels_through_transforms(simulated, interval, edges):
    formula = "np.log(sales) ~ np.sqrt(TV) * radio + diet"
    ax = fr.fit(formula, simulated).plot_fit("TV", interval=interval, alpha=0.2)
    x, y = line(ax, "fit")
    held = {"radio": simulated.radio.median(), "diet": simulated.diet.mode()[0]}
    theirs = smf.ols(formula, simulated).fit().get_prediction(pd.DataFrame({"TV": x, **held}))
    table = theirs.summary_frame(0.2)
    assert_allclose(y, table["mean"])
    assert_allclose(band(ax), table[[f"{edges}_ci_lower", f"{edges}_ci_upper"]])
    assert_allclose(dots(ax)[:, 1], np.log(simulated.sales))
    assert f"at radio = 24.65, diet = zero; 80% {interval}" in title(ax)


def test_a_weighted_prediction_band_names_its_weight(d):
    ax = fr.fit("y ~ x", d, weights="w").plot_fit(interval="prediction")
    theirs = smf.wls("y ~ x", d, weights=d.w).fit()
    expected = theirs.get_prediction(pd.DataFrame({"x": line(ax, "fit")[0]}), weights=d.w.mean())
    assert_allclose(band(ax), expected.conf_int(obs=True))
    assert "weight 1.875" in title(ax)


def test_each_level_has_a_curve_over_its_own_rows(penguins):
    ax = fr.fit("body_mass_g ~ bill_length_mm * species", penguins).plot_fit(by="species")
    used = penguins.dropna(subset="body_mass_g")
    colours = ax.collections[-1].get_facecolors()[:, :3]
    for curve, (name, rows) in zip(ax.lines, used.groupby("species"), strict=True):
        (x, y), own = curve.get_data(), rows.bill_length_mm
        assert_allclose(y, np.polyval(np.polyfit(own, rows.body_mass_g, 1), x))
        assert_allclose(x[[0, -1]], [own.min(), own.max()], atol=0.1)
        assert (colours[used.species == name] == mpl.colors.to_rgb(curve.get_color())).all()


def test_a_numeric_by_takes_quantiles_or_the_given_values(simulated):
    result = fr.fit("sales ~ TV * radio", simulated)
    theirs = smf.ols("sales ~ TV * radio", simulated).fit()
    for at, values in (
        ({}, simulated.radio.quantile([0.1, 0.5, 0.9])),
        ({"radio": [5, 9]}, [5, 9]),
    ):
        for curve, radio in zip(result.plot_fit(by="radio", at=at).lines, values, strict=True):
            x, y = curve.get_data()
            assert_allclose(y, theirs.predict(pd.DataFrame({"TV": x, "radio": radio})))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(w)", "y ~ big", "y ~ ordered"])
def test_a_factor_on_the_axis_shows_its_means(d, formula):
    d = d.assign(big=d.x > 4, ordered=pd.Categorical(d.g, ["c", "a", "b"]))
    ax = fr.fit(formula, d).plot_fit()
    means = d.groupby(ax.get_xlabel(), observed=True).y.mean()
    assert texts(ax.get_xticklabels()) == list(map(str, means.index))
    assert_allclose(line(ax, "fit")[1], means)
    assert_allclose(dots(ax)[:, 0], means.index.get_indexer(d[ax.get_xlabel()]), atol=0.31)


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t,
        lambda t: t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda t: t.dt.date,
        lambda t: t.dt.to_period("D"),
        lambda t: t.astype("timestamp[s][pyarrow]"),
    ],
)
def test_dates_move_and_are_held(d, form):
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(d.x * 30, unit="D")
    result = fr.fit("y ~ t + z", d.assign(t=form(moments)))
    ax, days = result.plot_fit(), mpl.dates.date2num(moments)
    x, y = line(ax, "fit")
    theirs = smf.ols("y ~ t + z", d.assign(t=days)).fit()
    assert_allclose(y, theirs.predict(pd.DataFrame({"t": x, "z": 3.5})))
    assert_allclose(dots(ax)[:, 0], days)
    assert "May" in texts(ax.get_xticklabels())
    assert "t = 2024-05" in title(result.plot_fit("z"))
    assert len(result.plot_fit("z", by="t").lines) == 3


def test_durations_are_in_days(d):
    ax = fr.fit("y ~ wait", d.assign(wait=pd.to_timedelta(d.x, unit="D"))).plot_fit()
    x, y = line(ax, "fit")
    assert_allclose(y, np.polyval(np.polyfit(d.x, d.y, 1), x))
    assert ax.get_xlabel() == "wait (days)"


def test_an_offset_is_held_and_added(d):
    ax = fr.fit("y ~ x + offset(z)", d).plot_fit("x")
    x, y = line(ax, "fit")
    assert_allclose(y, np.polyval(np.polyfit(d.x, d.y - d.z, 1), x) + 3.5)
    assert_allclose(dots(ax), d[["x", "y"]])


def test_a_curve_visits_only_values_that_the_terms_accept(d):
    x, y = line(fr.fit("y ~ C(x % 2)", d).plot_fit(), "fit")
    assert_allclose([x, y], [d.x, d.groupby(d.x % 2).y.transform("mean")])
    ax = fr.fit("y ~ log(x - u)", d.assign(u=d.x - d.z)).plot_fit("x", at={"u": 4})
    x, y = line(ax, "fit")
    assert np.array_equal(np.isnan(y), x <= 4) and "blank" in title(ax)


@pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
def test_aliased_columns(d):
    result = fr.fit("y ~ x + twice", d.assign(twice=2 * d.x))
    ax = result.plot_fit()
    x, y = line(ax, "fit")
    assert_allclose(y, np.polyval(np.polyfit(d.x, d.y, 1), x))
    assert "without the aliased 'twice'" in title(ax)
    assert texts(result.plot_coefficients().texts) == ["2.226", "aliased"]
    # No row has g = c with big = False, and the plot must not invent that cell.
    ax = fr.fit("y ~ g * big", d.assign(big=d.x > 4)).plot_fit("g", by="big")
    assert_allclose(line(ax, "False")[1], [3.5, 6.5, np.nan])


@pytest.mark.parametrize("method", ["ols", "lad"])
@pytest.mark.parametrize("formula", ["I(0.1 * x + 3) ~ x", "I(0 * x + 3) ~ x", "y ~ C(x)"])
def test_a_perfect_fit_is_said_to_be(d, formula, method):
    result = fr.fit(formula, d, method)
    assert "perfect" in result.plot().axes[1].texts[0].get_text()
    assert np.isfinite(line(result.plot_fit(), "fit")).all()
    result.plot_coefficients().figure.savefig(io.BytesIO())


def test_the_surface_matches_statsmodels(simulated):
    formula = "sales ~ TV * radio + diet"
    result = fr.fit(formula, simulated)
    ax = result.plot_surface("radio", "TV", at={"diet": "light"})
    corners = ax.collections[0].get_coordinates()
    radio, tv = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    new = pd.DataFrame({"radio": radio, "TV": tv, "diet": "light"})
    assert_allclose(
        ax.collections[0].get_array().ravel(), smf.ols(formula, simulated).fit().predict(new)
    )
    solid = plt.figure().add_subplot(projection="3d")
    assert result.plot_surface("TV", "diet", ax=solid).get_zlabel() == "sales"


def test_coefficients_follow_the_chosen_covariance(simulated):
    formula = "sales ~ TV + radio + diet"
    ax = fr.fit(formula, simulated, cov_type="HC3").plot_coefficients(alpha=0.1)
    theirs = smf.ols(formula, simulated).fit(cov_type="HC3", use_t=True)
    assert texts(ax.get_yticklabels()) == list(theirs.params.index[1:])
    assert_allclose(ax.lines[1].get_xdata(), theirs.params[1:])
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], theirs.conf_int(0.1)[1:])
    assert not fr.fit(formula, simulated, "ridge").plot_coefficients().collections


def test_a_huge_factor_is_cut_down():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": random.integers(0, 500, 5000), "x": random.normal(size=5000)})
    data["y"] = data.x + random.normal(size=5000)
    result = fr.fit("y ~ x + C(id)", data)
    assert texts(result.plot_coefficients().get_yticklabels()) == ["x"]
    assert len(result.plot_fit(by="id").lines) == 10
    alone = fr.fit("y ~ C(id)", data)
    assert len(alone.plot_coefficients().get_yticklabels()) == 40
    ax = alone.plot_fit()
    levels = list(map(int, texts(ax.get_xticklabels())))
    assert_allclose(line(ax, "fit")[1], data.groupby("id").y.mean()[levels])
    assert len(dots(ax)) == data.id.value_counts()[:30].sum()
    assert "30 commonest of 500" in title(ax)


def test_several_results_share_one_scatter(d):
    fits = [fr.fit("y ~ x", d), fr.fit("y ~ x", d, "lad"), fr.fit("y ~ x", d, "knn", k=1)]
    ax = plot_fits(fits)
    assert texts(ax.get_legend().get_texts()) == ["OLS", "LAD", "KNN, k = 1"]
    x = line(ax, "OLS")[0]
    assert_allclose(line(ax, "OLS")[1], np.polyval(np.polyfit(d.x, d.y, 1), x))
    assert_allclose(line(ax, "LAD")[1], -0.2 + 2.2 * x)
    assert_allclose(line(ax, "KNN")[1], d.y[np.round(x) - 1])
    assert_allclose(dots(ax), d[["x", "y"]])
    ax = plot_fits({"mean": fr.fit("y ~ 1", d), "plane": fr.fit("y ~ x + z", d)}, "z")
    assert_allclose(line(ax, "mean")[1], d.y.mean())
    assert "x = 4.5" in title(ax)


def test_each_output_has_its_own_plots(d):
    result = fr.fit("y + z ~ x", d)
    for name, ax in result.plot_fit().items():
        x, y = line(ax, "fit")
        assert_allclose(y, np.polyval(coef := np.polyfit(d.x, d[name], 1), x))
        assert_allclose(dots(result[name].plot().axes[0])[:, 1], d[name] - np.polyval(coef, d.x))


def test_history_ends_at_the_least_squares_error(simulated):
    ax = fr.fit("sales ~ TV + radio", simulated, "gd").plot_history()
    fr.fit("sales ~ TV + radio", simulated, "gd", batch_size=16).plot_history(ax)
    assert texts(ax.get_legend().get_texts()) == ["batch", "batch_size = 16"]
    for curve in ax.lines:
        assert_allclose(
            curve.get_ydata()[-1], smf.ols("sales ~ TV + radio", simulated).fit().ssr / 200
        )


def test_the_knn_path_has_a_linear_baseline(simulated):
    result = fr.fit("sales ~ TV + diet", simulated, "knn", k="cv")
    ax = result.plot_path()
    press = smf.ols("sales ~ TV + diet", simulated).fit().get_influence().resid_press
    assert_allclose(line(ax, "least squares")[1], np.mean(press**2))
    assert_allclose(line(ax, "leave-one-out"), [result.path.index, result.path.mse_cv])
    assert_allclose(np.ptp(band(ax), axis=1), 2 * result.path.mse_cv_se)
    assert_allclose(line(ax, "k =")[0], result.path.mse_cv.idxmin())


def test_coefficient_paths_match_scikit_learn(simulated):
    simulated["TV"] += 1e9
    columns = simulated[["TV", "radio", "newspaper"]]
    result = fr.fit("sales ~ TV + radio + newspaper", simulated, "lasso")
    ax, scaled = result.plot_params_path(), (columns - columns.mean()) / columns.std(ddof=0)
    drawn = np.array([line(ax, name) for name in columns])
    for step in (5, 30, 60):
        theirs = Lasso(drawn[0, 0, step], tol=1e-12).fit(scaled, simulated.sales)
        assert_allclose(drawn[:, 1, step], theirs.coef_, atol=1e-6)
    assert_allclose(line(result.plot_path(), "penalty")[0], result.penalty)


def test_errors_against_a_setting():
    columns = {"mse_train": [2.0, 0, 4, 1], "mse_test": [3.0, 6, 5, 4]}
    table = pd.DataFrame(columns, index=[9, 1, "linear", 3])
    ax = plot_errors(table, xlabel="K")
    assert_allclose(line(ax, "training"), [[1, 3, 9], [0, 1, 2]])
    assert_allclose(line(ax, "test"), [[1, 3, 9], [6, 4, 3]])
    assert_allclose(line(ax, "linear")[1], 5)
    degrees = table.drop("linear").rename_axis("degree")
    assert_allclose(line(plot_errors(degrees, baseline=1), "degree 1")[1], 6)
    assert_allclose(line(plot_errors(degrees, baseline={"plane": 2.5}), "plane")[1], 2.5)
    ax = plot_errors(table.set_axis(list("dcba")), baseline="b")
    assert texts(ax.get_xticklabels()) == ["d", "c", "a"]
    assert_allclose(line(ax, "test")[1], [3, 6, 4])


@pytest.fixture(scope="module")
def many():
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, 60_000))
    noise[12_345] = 40
    return pd.DataFrame({"x": x, "z": z, "y": x + z + noise})


def test_many_rows_become_a_density_that_keeps_the_outlier(many):
    result = fr.fit("y ~ x + z", many)
    ax = result.plot_fit()
    counts = np.histogram2d(many.y, many.x, (100, 150))[0]
    opacity = np.asarray(ax.images[0].get_array()[..., 3])
    assert np.array_equal(opacity > 0, counts > 1)
    assert stats.spearmanr(opacity[counts > 1], counts[counts > 1])[0] == pytest.approx(1)
    assert len(dots(ax)) == (counts == 1).sum()
    assert dots(ax)[:, 1].max() == many.y.max() < ax.get_ylim()[1]
    assert many.loc[12_345, "x"] in dots(result.plot_surface())[:, 0]
    scores, values = dots(result.plot().axes[1]).T
    ranks = np.round(stats.norm.cdf(scores) * len(many) - 0.5).astype(int)
    assert len(ranks) <= 1000 and ranks[0] == 0 and ranks[-1] == len(many) - 1
    assert_allclose(values, np.sort(result.influence().standard_resid)[ranks])


def test_a_stream_plots_like_its_table(penguins):
    formula = "body_mass_g ~ bill_length_mm + species + sex"
    whole, streamed = fr.fit(formula, penguins), fr.fit(formula, in_chunks(penguins, 50))
    a, b = whole.plot_fit(by="sex"), streamed.plot_fit(by="sex")
    assert title(a) == title(b)
    assert_allclose(band(a), band(b))
    for one, other in zip([a, *whole.plot().axes], [b, *streamed.plot().axes], strict=True):
        assert_allclose(dots(one), dots(other))


def test_a_long_stream_is_sampled_with_its_extremes(many, monkeypatch):
    monkeypatch.setattr(shown, "MOST_STREAMED_CELLS", 9000)
    result = fr.fit("y ~ x + z", in_chunks(many, 10_000))
    ax = result.plot_fit()
    assert 2800 < len(dots(ax)) < 3600 and "a sample" in title(ax)
    assert_allclose(dots(ax).max(axis=0), many[["x", "y"]].max())
    scores, values = dots(result.plot().axes[1]).T
    standard = fr.fit("y ~ x + z", many).influence().standard_resid
    assert_allclose(values[-1], standard.max())
    middle = np.abs(scores) < 2
    assert_allclose(values[middle], standard.quantile(stats.norm.cdf(scores[middle])), atol=0.15)


def test_awkward_names_stay_text():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(70, 7)), columns=AWKWARD, index=AWKWARD * 10)
    data["$g$"] = AWKWARD * 10
    formula = f"`{AWKWARD[-1]}` ~ ."
    result, lasso = fr.fit(formula, data), fr.fit(formula, data, "lasso")
    by, along = result.plot_fit("$x$", by="$g$"), result.plot_fit("$g$")
    several = plot_fits(dict.fromkeys(AWKWARD, result))
    assert texts(by.get_legend().get_texts()) == texts(along.get_xticklabels()) == sorted(AWKWARD)
    assert texts(several.get_legend().get_texts()) == AWKWARD
    others = [result.plot(), result.plot_surface("$x$", "$g$"), result.plot_coefficients()]
    others += [lasso.plot_params_path(), plot_errors(pd.DataFrame({"mse_cv": 1}, AWKWARD))]
    for drawn in (by, along, several, *others):
        drawn.figure.draw_without_rendering()  # $\frac$ would fail here if it were parsed.
        dollars = [t for t in drawn.figure.findobj(mpl.text.Text) if "$" in t.get_text()]
        assert dollars and not any(text.get_parse_math() for text in dollars)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, _: r.plot_fit("TVs"), "Did you mean 'TV'"),
        (lambda r, _: r.plot_fit(by="deit"), "Did you mean 'diet'"),
        (lambda r, _: r.plot_fit(at={"radoi": 1}), "Did you mean 'radio'"),
        (lambda r, _: r.plot_surface("TV", "radoi"), "Did you mean 'radio'"),
        (lambda r, _: r.plot_fit(at={"diet": "lihgt"}), "Did you mean 'light'"),
        (lambda r, _: r.plot_fit(at={"radio": [1, 2]}), "by='radio'"),
        (lambda r, _: r.plot_fit(at={"radio": "high"}), "radio"),
        (lambda r, _: r.plot_fit("TV", at={"TV": 1}), "nowhere else"),
        (lambda r, _: r.plot_fit(interval="conf"), "interval must be"),
        (lambda r, _: r.plot_coefficients(alpha=5), "alpha"),
        (lambda r, _: r.plot(plt.gca()), "needs 4"),
        (lambda r, _: r.plot_fit(ax=plt.gcf()), "Figure"),
        (lambda r, _: plot_fits(r), "list or a dict"),
        (lambda r, data: plot_fits([r, fr.fit("log(sales) ~ TV", data)]), "responses differ"),
        (lambda _, data: fr.fit("sales ~ TV", data).plot_surface(), "no input left"),
        (lambda _, data: plot_errors(data), "compare"),
        (lambda *_: plot_errors(pd.DataFrame({"mse_cv": 1}, ["linear"]), "liner"), "'linear'\\?"),
    ],
)
def test_mistakes_are_named(simulated, call, message):
    with pytest.raises(fr.DataError, match=message):
        call(fr.fit("sales ~ TV + radio + diet", simulated), simulated)
