"""CR2 errors and sampling weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from tests.chunked import in_chunks
from tests.timed import GAPPED, SMALL, R


def test_known_cr2():
    row = fr.fit("y ~ x", SMALL, cluster="id").with_cov("CR2").tidy().loc["x"]
    assert_allclose(row[["std_error", "df", "pvalue"]], [0.096157, 1.115211, 0.024630], atol=1e-6)


@pytest.mark.parametrize(
    "case", R["cr2"], ids=lambda c: f"{c['formula']} {c['cluster']} {c['weights']}"
)
@pytest.mark.parametrize("absorbed", [False, True])
def test_cr2_equals_estimatrs(case, absorbed):
    formula = case["formula"].replace("+ factor", "| factor", absorbed)
    result = fr.fit(
        formula, GAPPED, cov_type="CR2", cluster=case["cluster"], weights=case["weights"]
    )
    found = result.tidy().loc[["x", "z"], ["std_error", "df", "pvalue"]].T
    assert_allclose(found, [case["bse"], case["df"], case["p"]], rtol=1e-7)


def test_cr2_with_instruments_equals_estimatrs():
    result = fr.fit("y ~ z | x ~ sin(t) + id", GAPPED, cov_type="CR2", cluster="state")
    assert_allclose(result.tidy()[["std_error", "df"]].T, R["cr2_instruments"], rtol=1e-7)
    assert "CR2" in str(result)


def test_cr2_with_frequencies_chunks_and_saving(tmp_path):
    model = fr.Model("y ~ x + z + C(id)", cov_type="CR2", cluster="state", weights="w")
    expected = model.fit(GAPPED.loc[GAPPED.index.repeat(GAPPED.shuffled)])
    model.replace(freq_weights="shuffled").fit(in_chunks(GAPPED)).save(tmp_path / "model.json")
    loaded = fr.load(tmp_path / "model.json")
    assert_allclose(loaded.tidy(), expected.tidy(), rtol=1e-7)
    assert_allclose(loaded.test("x = z").df, expected.test("x = z").df)
    assert list(loaded.bse.dropna().index) == ["x", "z"]


def test_cr2_df_are_those_of_the_contrast():
    result = fr.fit("y ~ x + z", GAPPED, cov_type="CR2", cluster="state")
    recoded = fr.fit("y ~ x + I(z - x)", GAPPED, cov_type="CR2", cluster="state")
    assert result.test("x + z = 0").pvalue == pytest.approx(recoded.pvalues["x"])
    assert_allclose(result.slopes(), result.tidy().iloc[1:], rtol=1e-6)


def test_cr2_of_equal_clusters_is_the_t_test_of_their_means_however_large():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=200_000), "g": np.arange(200_000) % 4})
    row = fr.fit("y ~ 1", rows, cov_type="CR2", cluster="g").tidy().iloc[0]
    assert_allclose(row[["std_error", "df"]], [rows.groupby("g").y.mean().sem(), 3])


@pytest.mark.parametrize(
    "keywords", [{}, {"cluster": ["id", "t"]}, {"cluster": "id", "family": "poisson"}]
)
def test_cr2_needs_least_squares_and_one_kind_of_cluster(keywords):
    with pytest.raises(fr.DataError, match="least squares with cluster= one column"):
        fr.fit("count ~ x", GAPPED, cov_type="CR2", **keywords)


def test_sampling_weights_are_weights_with_robust_errors(tmp_path):
    result = fr.fit("y ~ x + z", GAPPED, sampling_weights="w")
    weighted = fr.fit("y ~ x + z", GAPPED, weights="w")
    assert_allclose(result.bse, R["survey"], rtol=1e-9)
    assert_allclose(result.evaluate(GAPPED), weighted.evaluate(GAPPED))
    assert_allclose(result.with_cov(cluster="id").bse, weighted.with_cov(cluster="id").bse)
    assert_allclose(result.with_cov("nonrobust").bse, weighted.bse)
    assert result.model.replace(method="ridge").cov_type is None
    assert fr.validate(result, GAPPED).ok
    with pytest.raises(fr.DataError, match="not both"):
        result.model.replace(weights="w")
    fr.fit("y ~ x + z", GAPPED, sampling_weights=1000 * GAPPED.w).save(tmp_path / "model.json")
    new = GAPPED[["x", "z"]]
    intervals = (r.predict(new, "prediction") for r in (result, fr.load(tmp_path / "model.json")))
    assert_allclose(*intervals)


def test_sampling_weights_weight_the_slopes():
    result = fr.fit("y ~ x * z", GAPPED, sampling_weights="w")
    expected = result.params["x"] + result.params["x:z"] * np.average(GAPPED.z, weights=GAPPED.w)
    assert result.slopes("x").estimate.item() == pytest.approx(expected)
    logit = fr.fit("I(y > 2) ~ x", GAPPED, family="binomial", sampling_weights="w")
    spread = np.average(logit.fittedvalues * (1 - logit.fittedvalues), weights=GAPPED.w)
    assert logit.slopes().estimate.item() == pytest.approx(logit.params["x"] * spread)
    assert logit.cov_type == "HC1"
