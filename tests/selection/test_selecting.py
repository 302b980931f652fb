import pickle
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import formulareg as fr
from formulareg.selection import bounding, cross_validate, select
from tests.refitting import refits

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")


def enumeration(start, terms, score):
    """The score of each subset of the terms that has the parts of its interactions."""
    scores = {}
    for size in range(start == "0", len(terms) + 1):
        for subset in combinations(terms, size):
            parts = [set(term.split(":")) for term in subset]
            left_out = [set(term.split(":")) for term in terms if term not in subset]
            if not any(absent < part for absent in left_out for part in parts):
                scores[frozenset(subset)] = score("y ~ " + " + ".join([start, *subset]))
    return scores


def best_of_each_size(scores):
    return sorted(pd.Series(scores.values(), list(map(len, scores))).groupby(level=0).min())


def terms_of(formula):
    return frozenset(formula.split(" ~ ")[1].split(" + ")) - {"0", "1", "offset(d)"}


@pytest.mark.parametrize("by", ["bic", "aic", "cv"])
@pytest.mark.parametrize(
    ("start", "terms", "keywords"),
    [
        ("1", "a b c g a:c a:g", {}),
        ("1 + offset(d)", "a b bs(c,df=4) h", {"weights": "w"}),
        ("0", "g h a b", {}),
        ("1", "g:h a:g a:h b", {"freq_weights": "f"}),
        ("1", "g:h g:C(year>2010) a", {}),
        ("1", "a b I(a+b) g I(g=='q')", {}),
        ("1", "year I(year**2) I(year**3) a", {}),
        ("1", "a g", {"method": "lad"}),
    ],
)
def test_best_subset_equals_enumeration(table, start, terms, keywords, by):
    def score(formula):
        if by == "cv":
            return cross_validate(formula, table, 6, **keywords).mse
        return getattr(fr.fit(formula, table, **keywords), by)

    table = table.assign(g=np.resize(list("pqr"), 83), h=np.resize(list("uv"), 83))
    expected = best_of_each_size(enumeration(start, terms.split(), score))
    folding = {"folds": 6} if by == "cv" else {}
    found = select(f"y ~ {start} + {terms.replace(' ', '+')}", table, by=by, **folding, **keywords)
    assert_allclose(found.path.iloc[:, 2], expected, rtol=1e-8)
    assert score(found.best.model.formula) == pytest.approx(expected[0], rel=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_branch_and_bound_on_correlated_weak_terms(seed, monkeypatch):
    monkeypatch.setattr(bounding, "BATCH_CELLS", 200)
    random, size, count = np.random.default_rng(seed), 60, 11
    x = random.normal(size=(size, count)) @ random.normal(size=(count, count))
    y = x @ random.normal(size=count) * 0.04 * seed + random.normal(size=size)
    scores = {}
    for chosen in (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool):
        (ssr,) = np.linalg.lstsq(np.column_stack([np.ones(size), x[:, chosen]]), y)[1]
        scores[tuple(chosen.nonzero()[0])] = size * (np.log(2 * np.pi * ssr / size) + 1) + 2 * (
            1 + chosen.sum()
        )
    found = select("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y), by="aic")
    assert_allclose(found.path.aic, best_of_each_size(scores))
    assert found.best.aic == pytest.approx(min(scores.values()))


def test_the_path_shows_whole_formulas_and_is_plotted(table):
    table = table.rename(columns=lambda name: name * 30 if name in "abcd" else name)
    found = select("y ~ " + " + ".join(name * 30 for name in "abcd"), table)
    by_size = found.path.sort_values("n_terms")
    assert list(by_size.n_terms) == [0, 1, 2, 3, 4]
    for formula in found.path.formula:
        assert formula in found._repr_html_() and formula in " ".join(repr(found).split())
    assert_allclose(found.plot().lines[0].get_xydata(), by_size[["n_terms", "bic"]])


@pytest.mark.parametrize("search", ["forward", "backward"])
def test_stepwise_takes_the_best_step_until_none_improves(table, search):
    terms = "a b c d g h a:c a:g".split()
    scores = enumeration("1", terms, lambda formula: fr.fit(formula, table).aic)
    expected = [frozenset(terms if search == "backward" else ())]
    while True:
        size = len(here := expected[-1]) + (1 if search == "forward" else -1)
        best = min((s for s in scores if len(s ^ here) == 1 and len(s) == size), key=scores.get)
        if scores[best] >= scores[here]:
            break
        expected.append(best)
    found = select("y ~ " + " + ".join(terms), table, search, "aic")
    assert [terms_of(formula) for formula in found.path.formula] == expected
    assert_allclose(found.path.aic, [scores[subset] for subset in expected])
    assert found.path.step[1][2:] in expected[0] ^ expected[1]
    assert terms_of(found.best.model.formula) == expected[-1]


@pytest.mark.parametrize("search", ["best", "forward", "backward"])
class TestEverySearch:
    def test_advertising(self, advertising, search):
        found = select("sales ~ TV + radio + newspaper", advertising, search)
        assert found.best.model.formula == "sales ~ TV + radio"

    def test_the_earlier_of_aliased_terms_stays(self, table, search):
        found = select("y ~ d + a + I(2 * a) + I(a + 1)", table, search)
        assert found.best.model.formula == "y ~ a"

    def test_a_perfect_fit_takes_no_further_term(self, table, search):
        found = select("y ~ a + b + c + d", table.assign(y=table.b / 3 - table.d), search, "aic")
        assert found.best.model.formula == "y ~ b + d"

    def test_nothing_to_choose(self, table, search):
        assert select("y ~ 1", table, search).best.model.formula == "y ~ 1"
        assert select("y ~ 0 + d", table, search).best.model.formula == "y ~ 0 + d"


def test_the_best_model_keeps_the_rows_of_the_search(table):
    table.loc[table.index[:6], "d"] = np.nan
    with pytest.warns(fr.FormularegWarning, match="Only 77 of the 83.*'d'"):
        found = select("y ~ a + d", table, weights="w", cov_type="HC3")
    assert "missing values in: d (6)" in found.best.notes[0]
    best, expected = found.best, fr.fit("y ~ a", table[6:], weights="w", cov_type="HC3")
    pd.testing.assert_frame_equal(best.tidy(), expected.tidy())
    pd.testing.assert_frame_equal(best.slopes(), expected.slopes())
    pd.testing.assert_frame_equal(best.anova(), expected.anova())
    pd.testing.assert_series_equal(best.predict(table[["a"]]), expected.predict(table))
    assert (best.n_dropped, best.bic) == (6, pytest.approx(found.path.bic[0]))
    assert "p-values and intervals follow that selection" in best.notes[-1]
    assert repr(found).startswith("Chosen: y ~ a\n")


def test_the_chosen_formula_can_be_fitted_again(table):
    data = table[["a", "b", "c", "y"]].set_axis(["unit price", "class", "C(x)", "my y"], axis=1)
    power = 1  # noqa: F841
    best = select("`my y` ~ `unit price` * `C(x)` + I(class^power)", data).best
    assert len(best.params) == 5
    pd.testing.assert_series_equal(best.model.fit(data).params, best.params)


def test_a_huge_factor_moves_whole():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(2000, 3)), columns=["a", "b", "y"])
    data = data.assign(id=np.arange(2000) % 400, y=lambda d: d.y + d.a + 3 * np.sin(d.id))
    assert select("y ~ a + b + C(id)", data).best.model.formula == "y ~ a + C(id)"


@pytest.mark.parametrize("keywords", [{"folds": "loo"}, {"method": "knn"}, {"method": "ridge"}])
def test_cross_validation_of_any_kind(table, keywords):
    found = select("y ~ a + d", table, by="cv", **keywords)
    expected = [cross_validate(formula, table, **keywords).mse for formula in found.path.formula]
    assert len(expected) >= 3
    assert_allclose(found.path.mse_cv, expected)


@pytest.mark.parametrize(
    "terms", ["a + g", "a * g + C(year)", "g * h + C(year, Sum)", "b + I(b**2) + a * g"]
)
def test_every_subset_is_scored_as_cross_validation_would(table, terms):
    table.loc[table.index[0], "g"] = "rare"
    table.loc[table.index[::7], "b"] = np.nan
    with warnings.catch_warnings(action="ignore", category=fr.FormularegWarning):
        path = select(f"y ~ {terms}", table, by="cv", folds=4, missing="fill").path
    expected = [cross_validate(each, table, 4, missing="fill").mse for each in path.formula]
    assert_allclose(path.mse_cv, expected)


def test_indicators_of_gaps_move_with_their_terms(table):
    table.loc[table.index[::7], "a"] = table.loc[table.index[::5], "c"] = np.nan
    path = select("y ~ a * c + b + I(a**2) + g", table, missing="fill").path
    assert_allclose(path.bic, [fr.fit(each, table, missing="fill").bic for each in path.formula])
    assert path.bic.is_monotonic_increasing


@pytest.mark.parametrize(
    "settings", [{}, {"search": "forward", "by": "cv", "folds": 3, "groups": "year"}]
)
def test_the_search_is_made_again_in_each_training_part(table, tmp_path, settings):
    power = 2
    formula = "y2 ~ a + b + c + d + g + I(w**power)"
    best = select(formula, table, **{"by": "aic"} | settings).best
    best.save(tmp_path / "best.json")

    def search(part):
        return select(formula, part, env={"power": power}, **{"by": "aic"} | settings).best

    expected = refits(search, table, KFold(4, shuffle=True, random_state=0).split(table))
    assert not np.allclose(expected, cross_validate(best.model, table, 4).predictions)
    for model in (best, fr.load(tmp_path / "best.json"), pickle.loads(pickle.dumps(best))):
        assert_allclose(cross_validate(model, table, 4).predictions, expected)
        assert fr.compare([model], table, cv=4).mse_cv.iloc[0] == pytest.approx(
            ((table.y2 - expected) ** 2).mean()
        )


def test_a_search_keeps_the_callers_arrays(table):
    extra = table.d.to_numpy()  # noqa: F841
    found, expected = (select(f"y ~ a + {name}", table).best for name in ("extra", "d"))
    assert found.model.formula == "y ~ a"
    assert cross_validate(found, table).mse == cross_validate(expected, table).mse


def test_a_search_among_noise_does_not_win():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 26))).add_prefix("x")
    best = select("x0 ~ .", data, "forward", "aic").best
    found = fr.compare({"formula": best.model, "mean": "x0 ~ 1", "search": best}, data).mse_cv
    assert found.formula < found["mean"] < found.search


def test_limits():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 42))).add_prefix("x")
    data["x0"] += 5 * data.x7
    with pytest.raises(fr.DataError, match="41 terms.*at most"):
        select("x0 ~ .", data)
    with pytest.raises(fr.DataError, match="coefficient for each of the 30 rows"):
        select("x0 ~ .", data, "backward")
    assert select("x0 ~ .", data, "forward").path.step[1] == "+ x7"


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ a", {"search": "foward"}, "Did you mean 'forward'"),
        ("y ~ a", {"by": "r2"}, "by must be one of"),
        ("y ~ a", {"method": "knn"}, "Use by='cv'"),
        ("y ~ a", {"folds": 5}, "belong to by='cv'"),
        ("y + y2 ~ a", {}, "one response"),
    ],
)
def test_bad_input(table, formula, arguments, message):
    with pytest.raises(fr.FormularegError, match=message):
        select(formula, table, **arguments)


def test_the_chosen_model_validates_on_the_rows_that_all_candidates_had(simulated):
    data = simulated.assign(newspaper=simulated.newspaper.mask(simulated.index % 9 == 0))
    with pytest.warns(fr.FormularegWarning, match="gaps in 'newspaper'"):
        best = fr.select("sales ~ TV + radio + newspaper", data).best
    assert "newspaper" not in best.model.formula and best.n_dropped == 23
    report = fr.validate(best, data)
    assert report.ok and "plain patsy" in str(report)
    assert not fr.validate(best, data.assign(sales=data.sales * 1.01)).ok
