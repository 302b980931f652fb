"""What a mixed model's result offers, and the ways in which its data may come."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import formulareg as fr
from formulareg.cli import main
from tests.chunked import assert_close, in_chunks, sample
from tests.mixed_designs import dense_covariance, design

FORMULA = "y ~ x + f + (x | a) + (1 | b)"


@pytest.fixture(scope="module")
def data():
    rng, data = np.random.default_rng(0), design(6)[1]
    effects = rng.normal(size=(4, 30))
    groups = effects[0, data.a] + effects[1, data.a] * data.x + effects[2, data.b]
    noise = effects[3, 3 * data.a + data.c] / 2 + rng.normal(size=len(data)) / 2
    return data.assign(y=3 * data.x + groups + noise)


@pytest.fixture(scope="module")
def r(data):
    return fr.fit(FORMULA, data, weights="w")


def test_intervals_are_those_of_universal_kriging(r, data):
    """The rows have known groups, a new a, a new b, and both new."""
    new = data[:4].assign(a=[data.a[0], 99, data.a[2], 99], b=[0, 1, 99, 99], w=[1, 2, 3, 4.0])
    both = pd.concat([data, new])
    x, shared, n = (
        fr.design_matrices(FORMULA, both)[1].to_numpy(),
        dense_covariance(r, both),
        len(data),
    )
    inverse = np.linalg.inv(shared[:n, :n] + np.diag(r.scale / data.w))
    left = x[n:] - shared[n:, :n] @ inverse @ x[:n]
    fit = left @ r.params + shared[n:, :n] @ inverse @ data.y
    variance = shared[n:, n:] - shared[n:, :n] @ inverse @ shared[:n, n:]
    variance = np.diag(variance + left @ r.cov_params().to_numpy() @ left.T)
    for interval, noise in (("confidence", 0), ("prediction", r.scale / new.w)):
        wide, narrow = (r.predict(new, interval, alpha) for alpha in (0.05, 0.5))
        assert_allclose(wide.fit, fit, rtol=1e-9)
        halves = [(t.upper - t.fit) / np.sqrt(variance + noise) for t in (wide, narrow)]
        df = [df_with(half) for half in halves[0]]
        assert_allclose(halves[1], stats.t.isf(0.25, df), rtol=1e-7)
    assert r.predict(new).iloc[3] == approx(x[-1] @ r.params)


def df_with(critical):
    """The degrees of freedom at which this is t's critical value."""
    from scipy.special import stdtridf

    return stdtridf(0.975, critical)


def test_a_new_groups_interval_has_satterthwaites_df():
    """In a balanced design the variance is a sum of the two mean squares."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 1)) * 2 + rng.normal(size=(6, 5))
    r = fr.fit("y ~ (1 | a)", {"y": y.ravel(), "a": np.repeat(range(6), 5)})
    parts = np.array([y.mean(axis=1).var(ddof=1) * 7 / 6, y.var(axis=1, ddof=1).mean() * 4 / 5])
    half = stats.t.isf(0.025, parts.sum() ** 2 / (parts**2 / [5, 24]).sum()) * parts.sum() ** 0.5
    assert r.predict({"a": ["new"]}, "prediction").upper.item() == approx(y.mean() + half, 1e-4)


def test_an_unseen_level_of_a_slope_is_averaged(data):
    r, new = fr.fit("y ~ f + (f | b)", data), data[:3].assign(f="new")
    shares = data.f.value_counts(normalize=True)
    mean = sum(share * r.predict(new.assign(f=level)) for level, share in shares.items())
    assert_allclose(r.predict(new, "prediction", unseen="average").fit, mean)
    with pytest.raises(fr.DataError, match="unseen='average'"):
        r.predict(new)


def test_tests_intervals_and_slopes_share_the_df(r):
    row, test = r.tidy().loc["x"], r.test("x = 0")
    assert row.pvalue == approx(2 * stats.t.sf(abs(row.statistic), row.df))
    assert [test.df[1], test.pvalue, r.pvalues.x] == approx([row.df, row.pvalue, row.pvalue])
    assert r.conf_int().loc["x", 1] == approx(
        row.estimate + stats.t.isf(0.025, row.df) * row.std_error
    )
    assert list(r.slopes().index) == ["x", "f[T.q]", "f[T.r]"]
    assert list(r.slopes().loc["x"]) == approx(list(row))
    assert r.test("f[T.q] = 0, f[T.r] = 0").df[1] == approx(r.anova().df_resid.f)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_anova_with_aliased_terms_keeps_the_written_order(data):
    r = fr.fit("y ~ C(b % 2) + C(b) + (1 | a)", data, weights="w")
    assert list(r.anova(1).df) == [1, data.b.nunique() - 2]
    assert list(r.anova(2).df) == [0, data.b.nunique() - 1]


def test_r_squared_is_nakagawas(data):
    r = fr.fit(FORMULA, data)
    fixed = (fr.design_matrices(FORMULA, data)[1] @ r.params).var()
    random = dense_covariance(r, data).diagonal().mean()
    total = fixed + random + r.scale
    assert [r.rsquared_marginal, r.rsquared_conditional] == approx(
        [fixed / total, 1 - r.scale / total]
    )


def test_nested_fits_are_compared_by_maximum_likelihood(data):
    formulas = ["y ~ x", "y ~ x + (1 | a)", "y ~ x + (x || a)", "y ~ x + f + (x | a)"]
    fits = [fr.fit(formula, data) for formula in formulas]
    llf = [fits[0].llf, *(fr.fit(formula, data, reml=False).llf for formula in formulas[1:])]
    table = fr.anova(*fits)
    assert list(table.llf) == approx(llf) and list(table.df_diff[1:]) == [1, 1, 3]
    assert list(table.iloc[1:, -1]) == approx(stats.chi2.sf(2 * np.diff(llf), [1, 1, 3]))
    assert fits[3].aic == approx(-2 * llf[3] + 2 * 7)
    for larger in ("y ~ x + (1 | b)", "y ~ z + (x | a)"):
        with pytest.raises(fr.DataError, match="not nested"):
            fr.anova(fits[1], fr.fit(larger, data))
    with pytest.raises(fr.DataError, match="different rows"):
        fr.anova(fits[1], fr.fit(formulas[2], data[1:]))


def test_nested_groups_are_named_either_way(data):
    r = fr.fit("y ~ x + (1 | a/c)", data)
    assert list(r.cov_re) == ["a", "a:c"] and r.cov_re["c:a"].equals(r.cov_re["a:c"])
    assert r.ngroups["a:c"] == len(r.random_effects["a:c"]) == data.groupby(["a", "c"]).ngroups
    assert r.plot_random_effects("c:a").axes[0].get_ylabel() == "a:c"


def test_a_group_whose_slope_has_no_data_is_still_a_group(data):
    untreated = data.a.min()
    r = fr.fit("y ~ x + (0 + x | a)", data.assign(x=data.x * (data.a != untreated)))
    assert r.ngroups["a"] == data.a.nunique() and r.random_effects["a"].x[untreated] == 0
    assert r.random_effects_sd["a"].x[untreated] == approx(r.cov_re["a"].x["x"] ** 0.5)


def test_chunks_files_and_dask_give_the_same_fit(tmp_path):
    import dask.dataframe as dd

    frame = sample().assign(y=lambda d: d.y + np.sin(d.firm) * (1 + d.x) + np.cos(d.firm))
    frame.loc[frame.y.isna(), "firm"] = 99  # A group with no usable row.
    frame.to_parquet(tmp_path / "data.parquet")
    formula = "y ~ x + late + lost + offset(z) + (x | firm) + (1 | firm:g)"
    settings = {"weights": "w", "freq_weights": "f", "missing": "fill"}
    expected = fr.fit(formula, frame, **settings)
    for source in (
        in_chunks(frame, 200),
        tmp_path / "data.parquet",
        dd.from_pandas(frame, npartitions=2),
    ):
        found = fr.fit(formula, source, **settings)
        assert_close(found.tidy(), expected.tidy(), 1e-6)
        assert_close(found.random_effects["firm"], expected.random_effects["firm"], 1e-6)
        assert found.ngroups == expected.ngroups and found.llf == approx(expected.llf)


def test_one_pass_finds_the_levels_and_one_fits(data):
    ends = []

    def chunks():
        yield from in_chunks(data, 50)()
        ends.append(True)

    r = fr.fit(FORMULA, chunks)
    assert r.tidy().notna().all(axis=None) and r.aic and len(r.random_effects_sd) == len(ends) == 2


def test_held_out_groups_get_the_populations_prediction(data):
    formula, folds = "y ~ x + (1 | a)", data.a % 2
    errors = []
    for fold in (0, 1):
        held, (intercept, slope) = data[folds == fold], fr.fit(formula, data[folds != fold]).params
        errors += list(held.y - intercept - slope * held.x)
    assert fr.cross_validate(formula, data, folds=folds).mse == approx(np.mean(np.square(errors)))


def test_a_search_keeps_the_random_terms(data):
    best = fr.select("y ~ x + c + (1 | a)", data).best
    assert best.model.formula == "y ~ x + (1 | a)" and best.llf == approx(best.model.fit(data).llf)


def test_a_saved_model_needs_no_rows(r, data, tmp_path):
    r.save(tmp_path / "model.json")
    loaded, new = fr.load(tmp_path / "model.json"), data[:5].assign(b=99)
    assert str(loaded) == str(r) and loaded.tidy().equals(r.tidy())
    assert loaded.predict(new, "prediction").equals(r.predict(new, "prediction"))
    assert loaded.random_effects_sd["a"].equals(r.random_effects_sd["a"])


def test_the_command_line(data, tmp_path, capsys):
    data.to_csv(tmp_path / "data.csv", index=False)
    assert not main(["fit", FORMULA, str(tmp_path / "data.csv"), "--no-reml", "--format", "json"])
    figures, r = json.loads(capsys.readouterr().out), fr.fit(FORMULA, data, reml=False)
    assert figures["llf"] == approx(r.llf) and figures["ngroups"] == r.ngroups
    assert figures["cov_re"]["a"]["x"]["x"] == approx(r.cov_re["a"].x.x)


@pytest.mark.parametrize("term", ["(x | a)", "(x || a)", "(1 | a/c)", "(1 | a) + (1 | b)"])
def test_statsmodels_finds_no_better_fit(data, term):
    r = fr.fit(f"y ~ x + {term}", data)
    validation = fr.validate(r, data)
    assert validation.ok and not fr.validate(r, data.assign(a=data.a[::-1].to_numpy())).ok
    assert validation.table.statsmodels["llf, no lower than theirs"] == approx(r.llf, abs=1e-3)


def test_the_plot_shows_each_groups_interval(r):
    order = r.random_effects["a"].Intercept.sort_values().index
    effects, sds = r.random_effects["a"].x[order], r.random_effects_sd["a"].x[order]
    first, second = r.plot_random_effects().axes
    assert [label.get_text() for label in first.get_yticklabels()] == list(map(str, order))
    ends = np.array(second.collections[0].get_segments())[..., 0].T
    assert_allclose(ends, [effects - 1.959964 * sds, effects + 1.959964 * sds], atol=1e-6)
    assert len(r.plot_random_effects("b").axes) == 1


def test_the_bootstrap_is_refused(r):
    with pytest.raises(fr.DataError, match="drawn twice"):
        r.bootstrap()


def test_plots_show_the_population_unless_groups_are_named(data):
    r = fr.fit("y ~ x + (x | a)", data)
    for ax in (r.plot_fit(), *r.plot_terms().axes):
        x, y = ax.lines[0].get_data()
        assert_allclose(y, r.params.Intercept + r.params.x * x)
    x, y = r.plot_fit(at={"a": 3}).lines[0].get_data()
    assert_allclose(y, r.predict({"x": x, "a": [3] * len(x)}))


def test_means_have_their_own_df(r):
    row, difference = r.tidy().loc["f[T.q]"], r.contrasts("f", adjust=None).iloc[0]
    assert [-difference.estimate, difference.df] == approx([row.estimate, row.df])


def test_the_filled_gaps_of_a_random_slope_are_marked(data):
    gapped = data.assign(x=data.x.where(data.index > 5))
    by_hand = data.assign(x=gapped.x.fillna(gapped.x.median()), gap=1.0 * gapped.x.isna())
    found = fr.fit("y ~ z + (x | a)", gapped, missing="fill")
    assert_allclose(found.params, fr.fit("y ~ z + gap + (x | a)", by_hand).params, rtol=1e-6)


def test_type_2_ignores_an_interaction_with_a_basis(penguins):
    r = fr.fit("body_mass_g ~ sex * ns(flipper_length_mm, 2) + (1 | island)", penguins)
    lmertest = [[326.61379, 104.36249], [302.89443, 301.04078], [326.48306, 2.5679532]]
    assert_allclose(r.anova()[["df_resid", "F"]], lmertest, 1e-6)


def test_the_plot_of_effects_shows_once_in_a_notebook(r, monkeypatch):
    figure = r.plot_random_effects()
    monkeypatch.setattr(plt, "get_backend", lambda: "inline")
    with pytest.raises(NotImplementedError):  # Which leaves the showing to IPython.
        figure._ipython_display_()
    assert not plt.fignum_exists(figure.number)
