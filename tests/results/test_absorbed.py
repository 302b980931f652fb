"""What a result with absorbed factors or instruments offers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.cli import main
from formulareg.design import bars
from formulareg.numerics.absorbing import crossing
from tests.chunked import assert_same_fit, in_chunks
from tests.panels import panel, quiet_fit, with_dummies

DATA = panel()
FORMULAS = [
    "y ~ x + g | a + b",
    "y ~ x | a + state:b",
    "y ~ 1 | c + a + b",
    "y ~ x + g | p + q ~ z1 + z2 + z3",
    "y ~ x + offset(v) | a + b | p ~ z1 + g",
]


@pytest.mark.parametrize("factors", ["a + b", "b + a", "b + c + a"])
def test_fixed_effects_are_the_dummies_coefficients(factors):
    effects = fr.fit(f"y ~ x | {factors}", DATA).fixed_effects
    params = with_dummies("y ~ x", factors, DATA).params
    assert list(effects) == factors.split(" + ")
    for place, (name, found) in enumerate(effects.items()):
        expected = [params.get(f"C({name})[T.{level}]", 0) for level in found.index]
        np.testing.assert_allclose(
            found - (0 if place else params["Intercept"]), expected, atol=1e-9
        )


def test_crossed_effects_add_up_to_the_fitted_values():
    r = fr.fit("y ~ x | a + g:b", DATA)
    effects = r.fixed_effects
    crossed = effects["g:b"].loc[list(zip(DATA["g"], DATA["b"], strict=True))].to_numpy()
    total = r.params["x"] * DATA["x"] + DATA["a"].map(effects["a"]) + crossed
    np.testing.assert_allclose(total, r.fittedvalues)


def test_levels_that_are_not_connected_have_no_prediction():
    data = DATA.assign(b=DATA["b"] + 10 * (DATA["a"] >= 15))
    new = pd.DataFrame({"x": 0.0, "a": [0, 0, 20, 20], "b": [1, 11, 1, 11]})
    found = fr.fit("y ~ x | a + b", data).predict(new)
    assert found.isna().tolist() == [False, True, True, False]
    np.testing.assert_allclose(found, with_dummies("y ~ x", "a + b", data).predict(new))


@pytest.mark.parametrize("factors", ["a + b", "a + g:b"])
@pytest.mark.filterwarnings("ignore:The prediction is NaN")
def test_unseen_levels(factors):
    settings = {"weights": "w", "freq_weights": "f"}
    r = fr.fit(f"y ~ x | {factors}", DATA, **settings)
    new = DATA[:4].assign(a=[99, 1, 99, 2], b=[1, 77, 77, 2])
    with pytest.raises(fr.DataError, match="level 99"):
        r.predict(new)
    assert r.predict(new, unseen="nan").isna().tolist() == [True, True, True, False]
    expected = with_dummies("y ~ x", factors, DATA, **settings).predict(new, unseen="average")
    np.testing.assert_allclose(r.predict(new, unseen="average"), expected)


def test_what_needs_every_levels_error_says_so():
    r = fr.fit("y ~ x | a + b", DATA)
    with pytest.raises(fr.DataError, match=r"every level's error.*\+ C\(a\) \+ C\(b\)"):
        r.predict(DATA, "confidence")
    with pytest.raises(fr.DataError, match="every level's error"):
        r.slopes("b")
    with pytest.raises(AttributeError, match="absorbed factors"):
        _ = fr.fit("y ~ x", DATA).fixed_effects


def test_resampling_equals_that_of_the_dummies():
    data = panel(150, units=50)
    r, dummies = fr.fit("y ~ x + g | a + b", data), with_dummies("y ~ x + g", "a + b", data)
    for cluster in (None, "state"):
        ours, theirs = (each.bootstrap(20, cluster).bse[r.params.index] for each in (r, dummies))
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)
    ours, theirs = (fr.cross_validate(each, data, 5) for each in (r, dummies))
    assert (ours.mse, ours.n_unseen) == (pytest.approx(theirs.mse), theirs.n_unseen)
    assert ours.n_unseen > 0


def test_select_keeps_the_absorbed_factors():
    assert fr.select("y ~ x + z3 + v + g | a + b", DATA).best.model.formula.endswith("v | a + b")


def test_a_table_says_which_factors_each_fit_has():
    fits = [fr.fit(f"y ~ x{rest}", DATA) for rest in ("", " | a", " + C(b) | a", " | a + b")]
    lines = [line.split() for line in str(fr.table(fits)).splitlines()]
    assert "a fixed effects No Yes Yes Yes".split() in lines
    assert "b fixed effects No No Yes Yes".split() in lines


@pytest.mark.parametrize("formula", FORMULAS)
def test_saving_and_pickling(formula, tmp_path):
    r, new = quiet_fit(formula, DATA, cluster="state"), DATA[:9].assign(a=[99, *range(8)])
    r.save(tmp_path / "model.json")
    for copy in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r))):
        assert str(copy) == str(r)
        pd.testing.assert_series_equal(copy.glance(), r.glance())
        with fr.errors.quietly():
            ours, theirs = (each.predict(new, unseen="average") for each in (r, copy))
        pd.testing.assert_series_equal(ours, theirs)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("settings", [{"cluster": "state", "weights": "w"}, {"cov_type": "HC2"}])
def test_chunks_give_the_fit_in_memory(formula, settings, monkeypatch):
    monkeypatch.setattr(crossing, "FEWEST_MERGED", 50)
    data = pd.concat([DATA, DATA[:1].assign(a=77, y=np.nan), DATA[:1].assign(a=78)])
    found, expected = (fr.fit(formula, d, **settings) for d in (in_chunks(data, 130), data))
    assert_same_fit(found, expected)
    assert str(found) == str(expected)


@pytest.mark.parametrize("formula", FORMULAS)
def test_plots_and_validation(formula):
    import matplotlib.pyplot as plt

    r = fr.fit(formula, DATA, weights="w", cluster="state")
    assert len(r.plot().axes) == 4
    if len(r.params):
        assert r.plot_fit("x").lines and r.plot_coefficients().get_yticklabels()
    plt.close("all")
    assert fr.validate(r, DATA).ok
    assert not fr.validate(r, DATA.assign(y=DATA["y"] + DATA["z1"])).ok


def test_the_command_line(tmp_path, capfd):
    DATA.to_csv(data := str(tmp_path / "panel.csv"), index=False)
    formula = "y ~ x | a + b | p ~ z1"
    assert main(["fit", formula, data, "--cluster", "a", "--format", "json"]) == 0
    found, expected = json.loads(capfd.readouterr().out), fr.fit(formula, DATA, cluster="a")
    assert found["bse"] == pytest.approx(expected.bse.to_dict())
    assert found["rsquared_within"] == pytest.approx(expected.rsquared_within)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("y ~ p + x | z1 + x", {}, r"x is on both sides of the bar.*y ~ w \| x ~ z"),
        ("y ~ p | z1", {}, r"z1 has fractions.*y ~ w \| x ~ z.*C\(z1\)"),
        ("y ~ x | a | b", {}, "cannot stand here"),
        ("y ~ x || a", {}, "cannot stand here"),
        ("y ~ p ~ z1", {}, "cannot stand here"),
        ("y ~ x | p ~ z1 | a", {}, "cannot stand here"),
        ("y ~ | a", {}, "Write 1"),
        ("y ~ x |", {}, "A term is missing"),
        ("y ~ x | 1", {}, "needs a term"),
        ("y ~ x | a + offset(v)", {}, "offset"),
        ("y ~ x | y", {}, "is the response"),
        ("y ~ x | aa", {}, "aa"),
        ("y ~ x + p | p ~ z1", {}, "p is both a control and endogenous"),
        ("y ~ x | p ~ x", {}, "x is a control"),
        ("y ~ x | p ~ p + z1", {}, "p is endogenous"),
        ("y ~ x | a + g:b", {"method": "lasso"}, r"\+ C\(a\) \+ C\(g\):C\(b\)"),
        ("y ~ x | p ~ z1", {"method": "lad"}, "Only least squares takes"),
    ],
)
def test_formulas_that_are_refused(formula, settings, message):
    with pytest.raises(fr.FormularegError, match=message):
        fr.fit(formula, DATA, **settings)


def test_spellings():
    data = DATA[["y", "x", "v", "a", "b"]].rename(columns={"a": "the unit"}).assign(b=DATA["b"] / 4)
    r = fr.fit("y ~ . | `the unit` + C(b)", data)
    assert list(r.fixed_effects) == ["the unit", "b"]
    pd.testing.assert_series_equal(r.params, fr.fit("y ~ 0 + x + v | a + b", DATA).params)
    assert fr.fit("y ~ I(x > 0 | v > 0) | I(a // 3)", DATA).df_model == 10


def test_many_dummies_offer_absorbing(monkeypatch):
    levels = np.arange(24_000)
    data = {"y": np.sin(levels), "x": np.cos(levels), "a": levels // 2, "b": levels % 11_000}
    with pytest.raises(fr.DataError, match=r"limit is 10,000.*'\| a \+ b'"):
        fr.fit("y ~ x + C(a) + C(b)", data)
    monkeypatch.setattr(bars, "SLOW_DUMMIES", 30)
    with pytest.warns(fr.FormularegWarning, match=r"slow.*'\| a \+ c'"):
        fr.fit("y ~ x + C(a) + C(c) + g", panel(600, units=60, firms=40))
