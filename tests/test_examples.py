"""The course runs on both data sets, and prints what independent answers say it should."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import train_test_split
from statsmodels.datasets import anes96

EXAMPLES = Path(__file__).parent.parent / "examples"
LESSONS = sorted(EXAMPLES.glob("[0-9]*.py"))


def expected(lesson, data):
    """Phrases that the lesson must print."""

    def ols(terms, rows=data):
        return smf.ols(f"sales ~ {terms}", rows).fit()

    match lesson:
        case 1:
            alone, together = ols("newspaper"), ols("TV + radio + newspaper")
            slopes = f"{alone.params.newspaper:.4f} alone, {together.params.newspaper:.4f} together"
            return [f"newspaper: slope {slopes}, where it is not clear"]
        case 2:
            train, test = train_test_split(data, test_size=0.2, random_state=0)
            error = np.mean((test.sales - ols("TV * radio", train).predict(test)) ** 2)
            return [f"sales ~ TV * radio: {error:.3f}"]
        case 3:
            return [f"airtime[low] {data.sales[data.radio < 15].mean():#.4g}", "at most 0.000000"]
        case 4:
            return [f"rises with radio (p = {ols('TV * radio').pvalues['TV:radio']:.2g})"]
        case 5:
            quadratic, root = (
                ols(f"{tv} + radio + TV:radio") for tv in ("TV + I(TV**2)", "I(TV**.5)")
            )
            return [f" 2 {quadratic.ssr / 200:.3f}", f"root {root.ssr / 200:.3f}"]
        case 6:
            slope, llf = ols("TV").params.TV, ols("TV").llf
            return [f"slope {slope:.4f} {slope:.4f}", f"log-likelihood {llf:.4f} {llf:.4f}"]
        case 7:
            return ["With no noise columns KNN wins. With 20, linear wins."]
        case 8:
            return [f"from {ols('TV').params.TV:.4f}", "LAD moves less", f"Row {data.TV.idxmax()} "]
        case 9:
            return [
                "frequencies: the same slope, the same standard error",
                "precisions: the same slope, another standard error",
                "no weights: another slope",
            ]
        case 10:
            return [f"sales: R-squared {ols('TV + radio').rsquared:.3f}; 0.000000 from"]
        case 11:
            many = data.sample(50_000, replace=True, random_state=0)
            return [f"{ols('TV * radio + newspaper', many).ssr / 50_000:.6f}", "at most 0.000000"]
        case 12:
            return ["chooses sales ~ TV + radio.", "lets in TV, then radio"]
        case 13:
            return ["misses the true 0.05. The instrumented interval", "holds the true 0.05."]
        case 14:
            peer = smf.logit("vote ~ selfLR + age + income", anes96.load_pandas().data).fit(disp=0)
            slope = peer.get_margeff().margeff[0]
            return [f"odds by {np.exp(peer.params.selfLR):.2f}.", f"adds {slope:.3f} to"]
        case 15:
            return ["simulated stores in 30 regions", "The random effects are nearer."]


@pytest.mark.parametrize("source", ["simulated", "advertising"])
@pytest.mark.parametrize("script", LESSONS, ids=lambda script: script.stem)
def test_lesson(script, source, request, tmp_path, monkeypatch, capsys):
    data, arguments = request.getfixturevalue(source), []
    if source == "advertising":
        arguments = [str(request.getfixturevalue("reference") / "advertising_raw.csv")]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    runpy.run_path(str(script), run_name="__main__")
    printed = " ".join(capsys.readouterr().out.split())
    if "advertising()" in script.read_text(encoding="utf-8"):
        assert printed.startswith("Data: 200 simulated") == (source == "simulated")
    for phrase in expected(int(script.name[:2]), data):
        assert phrase in printed
    promised = set(re.findall(r"\w+\.png", script.read_text(encoding="utf-8")))
    assert {path.name for path in tmp_path.iterdir()} == promised


def test_the_index_lists_every_lesson():
    index = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\((\d\w+\.py)\)", index) == [script.name for script in LESSONS]
