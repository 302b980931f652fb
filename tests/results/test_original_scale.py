import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.saved import files

UNDO = {
    "log(y)": np.exp,
    "np.log(y)": np.exp,
    "I(log(y))": np.exp,
    "log1p(y)": np.expm1,
    "log(y + 2)": lambda v: np.exp(v) - 2,
    "log10(y)": lambda v: 10**v,
    "log(y, 10)": lambda v: 10**v,
    "np.log2(y)": np.exp2,
    "sqrt(y)": np.square,
}


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(size=240), rng.normal(size=240), rng.integers(8, size=240)
    y = np.exp(3 + 0.3 * x + 0.1 * g + rng.normal(0, 0.4, 240))
    columns = {"x": x, "z": z, "v": x + z, "y": y, "w": rng.integers(1, 4, 240)}
    return pd.DataFrame(columns | {"g": np.array(list("abcdefgh"))[g]})


def smeared(r, new, undo=np.exp, weights=None):
    """Duan's estimate, by its definition."""
    every = undo(r.predict(new).to_numpy()[:, None] + r.resid.to_numpy())
    return np.average(every, axis=1, weights=weights)


def test_a_mean_is_smeared(d):
    r, new = fr.fit("log(y) ~ x", d), {"x": [8]}
    assert r.predict(new, scale="original")[0] == pytest.approx(20.586783, abs=1e-6)
    assert np.exp(r.predict(new)[0]) == pytest.approx(20.041249, abs=1e-6)


@pytest.mark.parametrize("left", UNDO)
@pytest.mark.parametrize("role", ["weights", "freq_weights"])
def test_each_function_with_weights(sales, left, role):
    r = fr.fit(f"{left} ~ x + offset(z / 10)", sales, **{role: "w"})
    expected = smeared(r, sales, UNDO[left], sales.w)
    np.testing.assert_allclose(r.predict(sales, scale="original"), expected)
    scores = r.evaluate(sales, scale="original")
    assert scores.mse == pytest.approx(np.average((sales.y - expected) ** 2, weights=sales.w))
    ends = r.predict(sales, "prediction")[["lower", "upper"]]
    found = r.predict(sales, "prediction", scale="original")
    np.testing.assert_allclose(
        found[["lower", "upper"]], UNDO[left](ends.clip(0 if "sqrt" in left else None))
    )
    np.testing.assert_allclose(found.fit, expected)


@pytest.mark.parametrize(
    ("right", "settings"),
    [
        ("x | g", {}),
        ("1 | x ~ v", {}),
        ("x + (1 | g)", {}),
        ("x + g", {"method": "lasso"}),
        ("x", {"method": "knn"}),
        ("x", {"method": "gd"}),
        ("x", {"family": "gaussian", "link": "log"}),
    ],
)
def test_each_model_and_its_saved_file(sales, tmp_path, right, settings):
    r = fr.fit(f"log(y) ~ {right}", sales, **settings)
    r.save(tmp_path / "m.json")
    for each in (r, fr.load(tmp_path / "m.json")):
        np.testing.assert_allclose(each.predict(sales, scale="original"), smeared(r, sales))


@pytest.mark.parametrize("settings", [{"method": "lad"}, {"method": "quantile", "q": 0.8}])
def test_a_quantile_is_only_mapped_back(sales, settings):
    r = fr.fit("log(y) ~ x", sales, **settings)
    np.testing.assert_allclose(r.predict(sales, scale="original"), np.exp(r.predict(sales)))


def test_several_outputs_and_chunks(sales):
    def chunks():
        return (sales[at : at + 50] for at in range(0, 240, 50))

    r = fr.fit("log(y) + sqrt(w) + z ~ x", chunks)
    found = r.predict(sales, scale="original")
    for name, undo in [("log(y)", np.exp), ("sqrt(w)", np.square), ("z", lambda v: v)]:
        np.testing.assert_allclose(found[name], smeared(r[name], sales, undo), atol=1e-12)
    errors = r.evaluate(chunks, scale="original")
    np.testing.assert_allclose(
        errors.loc["mse"], np.mean((found - sales[["y", "w", "z"]].to_numpy()) ** 2, axis=0)
    )


@pytest.mark.parametrize("settings", [{}, {"method": "ridge", "penalty": 0.1}])
def test_each_group_has_its_own_correction(sales, tmp_path, settings):
    r = fr.fit("log(y) ~ x", sales, by="g", **settings)
    r.save(tmp_path / "m.json")
    own = {g: fr.fit("log(y) ~ x", rows, **settings) for g, rows in sales.groupby("g")}
    parts = (
        own[g].predict(rows, "prediction", 0.2, scale="original") for g, rows in sales.groupby("g")
    )
    expected = pd.concat(parts).sort_index()
    for each in (r, fr.load(tmp_path / "m.json")):
        np.testing.assert_allclose(each.predict(sales, scale="original"), expected.fit)
        np.testing.assert_allclose(
            each.predict(sales, "prediction", 0.2, scale="original"), expected
        )
        mse = each.evaluate(sales, scale="original").mse
        assert mse == pytest.approx(np.mean((sales.y - expected.fit) ** 2))
    np.testing.assert_allclose(r.predict(scale="original"), expected.fit)


@pytest.mark.parametrize("left", ["log(y)", "sqrt(y)"])
def test_neighbours_weighted_by_distance_keep_the_mean(left):
    x, noise = np.random.default_rng(0).normal(size=(2, 8000))
    data = pd.DataFrame({"x": x, "y": np.exp(0.3 * x + 0.8 * noise)})
    r = fr.fit(f"{left} ~ x", data[:4000], "knn", weighting="distance")
    mean = r.predict(data[4000:], scale="original").mean()
    assert mean == pytest.approx(np.exp((0.3**2 + 0.8**2) / 2), rel=0.04)


def test_several_quantiles(sales):
    r = fr.fit("log(y) ~ x", sales, "quantile", q=[0.2, 0.8])
    np.testing.assert_allclose(r.predict(scale="original"), np.exp(r.predict()))
    band = r.predict(sales, "prediction", scale="original")
    np.testing.assert_allclose(band[0.8], np.exp(r[0.8].predict(sales, "prediction")))


def test_a_new_level_averages_the_means(sales):
    r, shares = fr.fit("log(y) ~ x + g", sales), sales.g.value_counts(normalize=True)
    each = r.predict({"x": [1] * 8, "g": shares.index}, scale="original")
    found = r.predict({"x": [1], "g": ["new"]}, unseen="average", scale="original")
    assert found[0] == pytest.approx(each.to_numpy() @ shares.to_numpy())


def test_a_new_group_adds_the_variance_of_the_groups(sales):
    r, new = fr.fit("log(y) ~ x + (1 | g)", sales), pd.DataFrame({"x": [1], "g": ["new"]})
    variance = r.record.solution.scale * r.record.solution.random[0].root.item() ** 2
    assert variance > 0.01
    expected = smeared(r, new) * np.exp(variance / 2)
    np.testing.assert_allclose(r.predict(new, scale="original"), expected)


@pytest.mark.parametrize("left", ["I(1 / y)", "log(y / w)", "log(log(y))", "scale(y)"])
def test_anything_else_is_refused(sales, left, tmp_path):
    r = fr.fit(f"{left} ~ x", sales)
    r.save(tmp_path / "m.json")
    with pytest.raises(fr.DataError, match="cannot undo"):
        r.predict(sales, scale="original")


def test_other_refusals(sales, tmp_path):
    with pytest.raises(fr.DataError, match="Put y itself"):
        fr.fit("log(y) ~ x", sales, family="gamma").predict(sales, scale="original")
    r, path = fr.fit("log(y) ~ x", sales, "ridge"), tmp_path / "m.json"
    with pytest.raises(fr.DataError, match="scale"):
        r.evaluate(sales, scale="link")
    r.save(path)
    model = files.read(path)[1]
    del (
        model["outputs"][0]["figures"]["smearing"],
        model["outputs"][0]["figures"]["held_out_errors"],
    )
    files.write(path, model)
    for settings in ({"scale": "original"}, {"interval": "prediction"}):
        with pytest.raises(fr.DataError, match="older file"):
            fr.load(path).predict(sales, **settings)


@pytest.mark.parametrize("left", ["log(y)", "log10(y + 2)", "sqrt(y)"])
def test_a_confidence_interval_is_about_the_mean(left):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(size=20_000), rng.normal(size=20_000)
    y, truth = {
        "log(y)": (np.exp(x + noise), np.exp(0.5 + 0.5)),
        "log10(y + 2)": (np.exp(x + noise) - 2, np.exp(0.5 + 0.5) - 2),
        "sqrt(y)": ((6 + x + noise) ** 2, 6.5**2 + 1),
    }[left]
    r = fr.fit(f"{left} ~ x", {"x": x, "y": y})
    fit, lower, upper = r.predict({"x": [0.5]}, "confidence", 0.01, scale="original").iloc[0]
    assert lower < min(fit, truth) and max(fit, truth) < upper < lower + 0.02 * (abs(fit) + 10)
