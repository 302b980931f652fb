import numpy as np
import pandas as pd
import pytest

import formulareg as fr

COUNTS = {"c": 30, "a": 20, "b": 10, "d": 9, "e": 4, "f": 1}


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    g = rng.permutation(np.repeat(list(COUNTS), list(COUNTS.values())))
    x = rng.normal(size=len(g))
    y = x + np.array([ord(each) - 97 for each in g]) + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y, "n": rng.integers(1, 4, len(g))})


def by_hand(rows, training, least=10):
    counts = training.g.value_counts()
    return rows.assign(g=rows.g.where(rows.g.isin(counts.index[counts >= least]), "other"))


def test_rare_and_unseen_levels_are_one(shops, tmp_path):
    r, peer = fr.fit("y ~ x + lump(g)", shops), fr.fit("y ~ x + g", by_hand(shops, shops))
    assert list(r.params.index[1:4]) == [f"lump(g)[T.{each}]" for each in ("b", "c", "(other)")]
    np.testing.assert_allclose(r.params, peer.params)
    np.testing.assert_allclose(r.slopes().estimate, peer.slopes().estimate)
    r.save(tmp_path / "m.json")
    new = pd.DataFrame({"g": ["a", "f", "new", None], "x": 1.0})
    expected = peer.predict(new.assign(g=["a", "other", "other", None]))
    for each in (r, fr.load(tmp_path / "m.json")):
        np.testing.assert_allclose(each.predict(new), expected)


@pytest.mark.parametrize("right", ["x * {}", "x | {}", "x + (1 | {})", "x + C({}, Sum)"])
def test_anywhere_in_a_formula(shops, right):
    new = pd.DataFrame({"g": ["a", "f", "new"], "x": 1.0})
    r = fr.fit(f"y ~ {right.format('lump(g, 5)')}", shops)
    peer = fr.fit(f"y ~ {right.format('g')}", by_hand(shops, shops, 5))
    np.testing.assert_allclose(r.predict(new), peer.predict(by_hand(new, shops, 5)), rtol=1e-6)


def test_frequencies_count_in_memory_and_in_chunks(shops):
    formula = "y ~ x + lump(g, min=15)"
    expected = fr.fit(formula, shops.loc[shops.index.repeat(shops.n)]).params
    assert "lump(g, min=15)[T.d]" in expected
    for data in (shops, lambda: (shops[at : at + 7] for at in range(0, len(shops), 7))):
        pd.testing.assert_series_equal(fr.fit(formula, data, freq_weights="n").params, expected)


def test_each_fold_learns_its_own(shops):
    folds = np.arange(len(shops)) % 4
    found = fr.cross_validate("y ~ x + lump(g)", shops, folds).predictions
    for fold in range(4):
        train, test = shops[folds != fold], shops[folds == fold]
        expected = fr.fit("y ~ x + g", by_hand(train, train)).predict(by_hand(test, train))
        np.testing.assert_allclose(found[folds == fold], expected)


def test_without_rare_levels_a_new_one_is_averaged(shops, tmp_path):
    fr.fit("y ~ x + lump(g, min=1)", shops).save(tmp_path / "m.json")
    new = {"g": ["new"], "x": [1.0]}
    expected = fr.fit("y ~ x + g", shops).predict(new, unseen="average")
    np.testing.assert_allclose(fr.load(tmp_path / "m.json").predict(new), expected)


def test_numbers_gaps_and_a_level_whose_rows_were_dropped(shops, tmp_path):
    data = shops.assign(k=[ord(each) for each in shops.g], y=shops.y.where(shops.g != "b"))
    data.loc[data.index[data.g == "c"][:3], "k"] = np.nan
    fr.fit("y ~ lump(k, other='rest')", data, missing="fill").save(tmp_path / "m.json")
    found = fr.load(tmp_path / "m.json").predict({"k": [97, 98, 7, np.nan]})
    rest = data.y[data.g > "c"].mean()
    expected = [data.y[data.g == "a"].mean(), rest, rest, data.y[data.k.isna()].mean()]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("call", ["lump(g, min=0.05)", "lump(g, other=1)", "lump(3)"])
def test_bad_settings(shops, call):
    with pytest.raises(fr.FormularegError, match="must be"):
        fr.fit(f"y ~ {call}", shops)
