"""Marginal means, contrasts and the delta method, against R's emmeans and car."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr

R = json.loads((Path(__file__).parents[1] / "reference/emmeans.json").read_text())
CELLS = "body_mass_g ~ species * sex"
COVARIATES = (
    "body_mass_g ~ species * log(flipper_length_mm) + sex + factor(year) + poly(bill_depth_mm, 2)"
)
pytestmark = pytest.mark.filterwarnings("ignore:Aliased")


def same(table, name):
    # R's Tukey quantile has four decimals, and its tail areas about eight.
    for column, values in R[name].items():
        loose = 1e-4 * table.std_error.max() if column in ("lower", "upper") else 1e-8
        tukey = "pairs" in name or name in ("tukey", "all_cells")
        assert_allclose(table[column], np.array(values, float), 1e-6, loose * tukey, err_msg=column)


def test_a_factorial_experiment(penguins):
    r = fr.fit(CELLS, penguins)
    assert r.means("species").estimate.tolist() == approx([3706.164, 3733.088, 5082.289], abs=1e-3)
    first = r.contrasts("species").loc["Adelie - Chinstrap"]
    assert first[["estimate", "std_error", "pvalue"]].tolist() == approx(
        [-26.924, 45.425, 0.8241], abs=1e-3
    )
    assert list(r.means("species").columns) == list(r.slopes().columns)
    same(r.means("species"), "means")
    same(r.contrasts("species"), "tukey")
    same(r.contrasts(["species", "sex"]), "all_cells")
    same(r.contrasts(["species", "sex"], adjust=None), "none")
    for adjust in ("holm", "bonferroni"):
        same(r.contrasts("species", by="sex", adjust=adjust), adjust)


@pytest.mark.parametrize("streamed", [False, True])
def test_numbers_are_at_their_means(penguins, streamed):
    rows = penguins.dropna()
    data = (lambda: (rows[at : at + 90] for at in range(0, 333, 90))) if streamed else rows
    r = fr.fit(COVARIATES, data, weights="bill_length_mm")
    same(r.means("year", by="sex"), "covariates")
    same(r.contrasts("factor(year)", by="sex"), "covariate_pairs")
    same(r.means("species", at={"flipper_length_mm": [190, 210]}), "at")


def test_a_mean_over_an_empty_cell_is_undetermined(penguins):
    r = fr.fit("body_mass_g ~ species * island", penguins)
    same(r.means("species"), "empty")
    same(r.contrasts("island", by="species"), "empty_pairs")


def test_means_through_a_link(penguins):
    data = penguins.assign(flag=(penguins.bill_length_mm % 1 < 0.5).astype(int))
    r = fr.fit("flag ~ species + sex + bill_depth_mm", data, family="binomial")
    same(r.means("species"), "logistic")
    same(r.contrasts("species"), "logistic_pairs")
    same(r.contrasts("species", scale="link"), "link_pairs")


@pytest.mark.parametrize("method", ["ols", "lad", "ridge"])
def test_means_are_averages_of_predictions(penguins, method):
    data = penguins.dropna().assign(
        day=lambda f: pd.to_datetime(f.year.astype(str), format="%Y"), n=2
    )
    formula = "body_mass_g ~ C(species, Sum) * I(sex == 'male') + cut(bill_depth_mm, 2) + day"
    r = fr.fit(f"{formula} + offset(year)", data, method, freq_weights="n")
    grid = pd.MultiIndex.from_product(
        [["Adelie", "Chinstrap", "Gentoo"], [14, 20], ["male", "female"]],
        names=["species", "bill_depth_mm", "sex"],
    ).to_frame(index=False)
    predicted = r.predict(grid.assign(day=data.day.mean(), year=data.year.mean()))
    assert_allclose(r.means("species").estimate, predicted.groupby(grid.species).mean())
    bins = r.means("cut(bill_depth_mm, 2)").estimate
    assert_allclose(bins, predicted.groupby(grid.bill_depth_mm).mean())


def test_contrasts_beside_many_clustered_units():
    rng = np.random.default_rng(0)
    data = {
        "id": np.arange(6000) // 3,
        "dose": rng.integers(0, 3, 6000),
        "y": rng.normal(size=6000),
    }
    r = fr.fit("y ~ C(dose) + C(id)", data, cluster="id")
    pair = r.contrasts("dose", adjust=None).loc["0 - 2"]
    assert (-pair.estimate, pair.std_error) == approx((r.params.iloc[2], r.bse.iloc[2]))
    assert r.estimate(lambda b: -b["C(dose)[T.2]"]).iloc[0].tolist() == approx(pair.tolist())


def test_the_delta_method_and_whole_terms(penguins):
    r = fr.fit("body_mass_g ~ flipper_length_mm + bill_depth_mm", penguins)
    row = r.estimate(lambda b: np.exp(b["bill_depth_mm"] / b["flipper_length_mm"])).iloc[0]
    assert (row.estimate, row.std_error) == approx(tuple(R["ratio"][0].values())[:2], rel=1e-9)
    r = fr.fit("body_mass_g ~ species * sex + C(year)", penguins, cov_type="HC3")
    for term, row in {"year": "C(year)", "sex : species": "species:sex"}.items():
        assert r.test(term).statistic == approx(r.anova().loc[row, "F"])
    assert r.test("year, species:sex").df[0] == 4


@pytest.mark.parametrize(
    "ask, message",
    [
        (lambda r: r.means("specie"), "Did you mean 'species'"),
        (lambda r: r.means("bill_depth_mm"), "at="),
        (lambda r: r.contrasts("species", adjust="sidak"), "one of"),
        (lambda r: r.contrasts("species", at={"species": "Adelie"}), "0 pairs"),
        (lambda r: r.estimate("a / b"), "function of params"),
        (lambda r: r.estimate(abs), "one number"),
    ],
)
def test_mistakes(penguins, ask, message):
    with pytest.raises(fr.DataError, match=message):
        ask(fr.fit("body_mass_g ~ species + bill_depth_mm", penguins))


def test_contrasts_beside_absorbed_factors(penguins):
    absorbed = fr.fit("body_mass_g ~ species * sex | island + year", penguins)
    dummies = fr.fit("body_mass_g ~ species * sex + island + C(year)", penguins)
    assert_allclose(absorbed.contrasts("species"), dummies.contrasts("species"), 1e-6, 1e-9)
    with pytest.raises(fr.DataError, match="every level's error"):
        absorbed.means("species")
    with pytest.raises(fr.DataError, match="not an input"):
        absorbed.contrasts("island")


def test_a_column_stands_for_the_one_factor_that_it_makes(penguins):
    labelled = "factor(year, levels=2007:2009, labels=c('a', 'b', 'c'))"
    r, plain = (fr.fit(f"body_mass_g ~ sex + {term}", penguins) for term in (labelled, "C(year)"))
    assert r.means("year").index.tolist() == ["a", "b", "c"]
    for name in ("year", "sex"):
        assert_allclose(r.means(name), plain.means(name))
    assert_allclose(r.slopes(), plain.slopes())
    assert_allclose(r.means("sex", at={"year": 2008}), plain.means("sex", at={"year": 2008}))
    lumped = fr.fit("body_mass_g ~ lump(island, min=130)", penguins)
    assert lumped.contrasts("island").index.tolist() == ["Biscoe - (other)"]


def test_the_groups_of_a_random_term_have_no_means(penguins):
    r = fr.fit("body_mass_g ~ sex + (1 | island)", penguins)
    for wrong in (lambda: r.means("island"), lambda: r.contrasts("sex", by="island")):
        with pytest.raises(fr.DataError, match="'island' is not an input .* are 'sex'"):
            wrong()


def test_means_are_not_mapped_back(penguins):
    with pytest.raises(fr.DataError, match="predict"):
        fr.fit("log(body_mass_g) ~ sex", penguins).means("sex", scale="original")


@pytest.mark.parametrize(
    "text, advice",
    [
        ("bill_depth_mm", r"enters: 'poly\(bill_depth_mm, 2\)'"),
        ("specie", "Did you mean 'species'"),
        ("species = 1", "It is a term"),
        ("island", "It is absorbed"),
    ],
)
def test_a_name_that_cannot_be_tested_gets_advice(penguins, text, advice):
    r = fr.fit("body_mass_g ~ species + poly(bill_depth_mm, 2) | island", penguins)
    with pytest.raises(fr.FormulaError, match=advice):
        r.test(text)


@pytest.mark.parametrize("random", ["", "+ (1 | island)"])
def test_a_loaded_model_has_means_where_its_numbers_are_fixed(penguins, random, tmp_path):
    r = fr.fit(f"{CELLS} + bill_depth_mm {random}", penguins)
    r.save(tmp_path / "model.json")
    loaded, at = fr.load(tmp_path / "model.json"), {"bill_depth_mm": 17}
    assert_allclose(loaded.means("species", at=at), r.means("species", at=at))
    assert_allclose(loaded.contrasts("species", at=at), r.contrasts("species", at=at))
    with pytest.raises(fr.DataError, match="training rows"):
        loaded.means("species")
