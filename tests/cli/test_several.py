"""Groups, quantiles and the summary of a saved model, on the command line."""

import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.cli import main
from tests.results.test_groups import DATA

ROWS = DATA.assign(g=DATA.g.map({"north": "01", "south": "1", "east": "NA"}))


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    ROWS[ROWS.g == "01"].to_csv("new.csv", index=False)

    def run(*arguments):
        assert main(arguments) == 0
        return capfd.readouterr().out

    return run


@pytest.mark.parametrize("form", ["text", "json", "markdown", "latex", "html"])
@pytest.mark.parametrize("flags", ["", "--by f", "--method quantile --q 0.1,0.9"])
def test_summary_prints_what_fit_did(run, flags, form):
    fitted = run("fit", "y ~ x", "rows.csv", *flags.split(), "--save", "m.json", "--format", form)
    assert run("summary", "m.json", "--format", form) == fitted


def test_groups(run):
    r, fit = fr.fit("y ~ x", ROWS, by="g"), ("fit", "y ~ x", "rows.csv", "--by", "g", "--text", "g")
    found = json.loads(run(*fit, "--save", "m.json", "--format", "json"))
    assert_allclose(list(found["groups"]["NA"]["params"].values()), r.params["NA"])
    predicted = pd.read_csv(io.StringIO(run("predict", "m.json", "new.csv", "--keep", "t")))
    assert_allclose(predicted.fit, r.predict(ROWS[ROWS.g == "01"]))
    assert "NA: " in run(*fit, "--check", "--validate")
    assert "y ~ x by f, unit" in run("compare", "y ~ x", "rows.csv", "--by", "f", "--by", "unit")


def test_quantiles(run):
    run("fit", "y ~ x", "rows.csv", "--method", "quantile", "--q", "0.1,0.9", "--save", "m.json")
    predicted = pd.read_csv(io.StringIO(run("predict", "m.json", "rows.csv")))
    assert list(predicted) == ["0.1", "0.9"]
    assert_allclose(predicted, fr.fit("y ~ x", ROWS, "quantile", q=[0.1, 0.9]).predict(ROWS))


def test_means_contrasts_and_tests(run, penguins):
    penguins.to_csv("birds.csv", index=False)
    r = fr.fit(formula := "body_mass_g ~ species * sex", penguins)
    flags = "--means", "species | sex", "--contrasts", "species", "--test", "species:sex"
    found = json.loads(run("fit", formula, "birds.csv", *flags, "--format", "json"))
    assert_allclose(pd.DataFrame(found["means"]).estimate, r.means("species", "sex").estimate)
    assert found["contrasts"][0]["pvalue"] == pytest.approx(0.8241, abs=1e-4)  # As in emmeans.
    assert found["test"][0]["F"] == pytest.approx(r.anova().F["species:sex"])
    text = run("fit", "body_mass_g ~ sex", "birds.csv", "--by", "species", "--contrasts", "sex")
    assert "Gentoo, female - male" in text
    assert main(["fit", formula, "birds.csv", "--method", "lasso", "--test", "sex"]) == 1


def test_a_table_of_saved_models(run):
    for name, formula in {"a": "y ~ x", "b": "y ~ x + f"}.items():
        run("fit", formula, "rows.csv", "--save", name)
    expected = fr.table(
        [fr.load("a"), fr.load("b")], drop="f", labels={"x": "Dose"}, stats="nobs", digits=2
    )
    flags = "--drop f --label x=Dose --stats nobs --digits 2 --format latex".split()
    assert run("table", "a", "b", *flags) == f"{expected.to_latex()}\n"
