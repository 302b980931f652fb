import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.design import encode
from tests.random_models import random_formula, random_frame

pytestmark = pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")


@pytest.mark.parametrize("seed", range(40))
def test_random_models_validate_on_patsys_own_design(seed):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng)
    settings = [
        {},
        {"weights": "w"},
        {"freq_weights": "f"},
        {"cov_type": "HC1"},
        {"cluster": "k"},
        {"cov_type": "HAC"},
    ]
    report = fr.validate(fr.fit(random_formula(rng, 2), frame, **settings[seed % 6]), frame)
    assert report.ok and "built its own" in str(report), report


@pytest.mark.parametrize(
    "formula, change, reason",
    [
        ("y ~ log(x)", {}, "cannot read"),
        ("y ~ I(x^2)", {}, "as Python does"),
        ("y ~ I(x > 4)", {"x": lambda d: d.x.mask(d.x == 3)}, "missing values differently"),
        ("y ~ g", {"y": lambda d: d.y.mask(d.g == "a")}, "other columns"),
        ("y ~ x", {"y": lambda d: 0.1 * d.x}, "perfect"),
        ("y ~ x + I(2 * x)", {}, "aliased"),
        ("y ~ x", {"y": 0.1}, "perfect"),
        ("y ~ I(x**2)", {"x": lambda d: (10_000 * d.x).astype("int32")}, "built its own"),
        ("y ~ x", {"x": lambda d: 1.7e12 + 86_400_000 * d.x}, "built its own"),
    ],
)
def test_known_differences_are_explained(d, formula, change, reason):
    data = d.assign(**change)
    report = fr.validate(fr.fit(formula, data, weights=[1, 0, 1, 2, 1, 1, 1, 4]), data)
    assert report.ok and reason in " ".join(str(report).split()), report


def test_filip(reference):
    data = pd.read_csv(reference / "nist/Filip.csv")
    formula = json.loads((reference / "nist/certified.json").read_text())["Filip"]["formula"]
    assert fr.validate(fr.fit(formula, data), data).ok
    assert not fr.validate(fr.fit(formula, data), data.assign(y=data.y * 1.05)).ok


@pytest.mark.parametrize("method", ["ols", "lad"])
def test_a_wrong_coefficient_fails(simulated, method):
    r = fr.fit("sales ~ TV * radio", simulated, method)
    solution = replace(r.record.solution, coef=r.record.solution.coef * [1, 1 + 1e-3, 1, 1])
    report = fr.validate(type(r)(replace(r.record, solution=solution)), simulated)
    assert not report.ok and "FAILED" in str(report)


def test_a_fault_in_our_design_fails(simulated, monkeypatch):
    honest = encode.FrameRows._encode

    def faulty(*given):
        block = honest(*given)
        block.table[1:] *= 1 + 1e-5
        return block

    monkeypatch.setattr(encode.FrameRows, "_encode", faulty)
    table = fr.validate(fr.fit("sales ~ TV", simulated), simulated).table
    assert table.status["params Intercept"] == "DIFFERS" and table.status["params TV"] == "agrees"


def test_other_data_fail(simulated):
    r = fr.fit("sales + newspaper ~ TV + diet", simulated)
    assert fr.validate(r, simulated).ok
    for other in (
        simulated.iloc[1:],
        simulated.replace("zero", "none"),
        simulated.assign(newspaper=1.0),
    ):
        assert not fr.validate(r, other).ok
