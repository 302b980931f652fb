import copy
import dataclasses
import datetime
import json
import math
import os
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.methods import METHODS
from formulareg.saved import files, records
from tests.random_models import for_method, random_frame

FORMAT_1 = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("name", EXPECTED)
def test_files_of_format_1_still_open(name, path):
    """These files are never made again: they stand for the models that users have saved."""
    expected, r = EXPECTED[name], fr.load(FORMAT_1 / f"{name}.json")
    assert_allclose(
        r.predict(expected["new"], expected["interval"]), expected["predicted"], rtol=1e-11
    )
    for figure, value in expected["figures"].items():
        assert_allclose(getattr(r, figure), np.array(value, dtype=float), rtol=1e-11)
    assert "Log-likelihood" in str(r)
    r.save(path)
    again = fr.load(path)
    assert str(again) == str(r)
    assert again.predict(expected["new"]).equals(r.predict(expected["new"]))


@pytest.mark.parametrize("kind", records.RECORDS)
def test_every_field_has_a_key(kind):
    cls, keys = records.RECORDS[kind]
    saved = [each.name for each in dataclasses.fields(cls) if each.metadata.get("saved", True)]
    assert sorted(keys.values()) == sorted(saved)


def test_every_figure_has_a_name():
    classes = [each.result for m in METHODS.values() for each in (m, m.with_family or m)]
    classes += [*METHODS["ols"].with_bars.values(), *METHODS["glm"].with_family.with_bars.values()]
    facts = {name for cls in classes for name, each in cls.figures().items() if each.saved}
    assert facts == set(records.FIGURES.values())


def test_a_file_without_a_later_key_or_figure_loads_and_saves_again(d, path):
    r = fr.fit("y ~ center(x)", d)
    r.save(path)
    _, model = files.read(path)
    del model["outputs"][0]["figures"]["loo_mse"], model["outputs"][0]["solution"]["remainders"]
    files.write(path, model)
    fr.load(path).save(path)
    assert fr.load(path).bse.equals(r.bse)
    with pytest.raises(fr.DataError, match="training rows"):
        _ = fr.load(path).loo_mse


def test_a_new_process_gives_the_same_bits(tmp_path):
    frame = random_frame(np.random.default_rng(0), 2000).assign(id=np.arange(2000) % 400)
    frame.iloc[:40].to_pickle(tmp_path / "new.pickle")
    formula = (
        "y ~ poly(x1, 3) * a + ns(x2, df=3) + cut(pos, 3) + C(b, Sum) + I(k - k.mean()) + many:x3"
    )
    results = [
        fr.fit(for_method(formula, method), frame, method, weights="w") for method in METHODS
    ]
    results += [fr.fit("y + y2 ~ x1 + C(id)", frame, **more) for more in ({}, {"cluster": "k"})]
    for number, result in enumerate(results):
        result.save(tmp_path / f"{number}.json")
    show = (
        "lambda r, new: [str(r), r.predict(new).to_numpy().tobytes().hex(), hasattr(r, 'scale') "
        "and r.predict(new, 'prediction').to_numpy().tobytes().hex()]"
    )
    code = f"""
import formulareg, json, pandas
new = pandas.read_pickle("new.pickle")
print(json.dumps([({show})(formulareg.load(f"{{n}}.json"), new) for n in range({len(results)})]))
"""
    env = os.environ | {"PYTHONIOENCODING": "utf-8"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env)
    assert json.loads(printed) == [eval(show)(result, frame.iloc[:40]) for result in results]


@pytest.mark.parametrize("method", METHODS)
def test_the_file_holds_no_rows_and_no_unused_column(path, method):
    frame = random_frame(np.random.default_rng(0), 3000)
    frame = frame.assign(secret=frame.x3).set_index("patient " + frame.index.astype(str))
    fr.fit(for_method("y ~ x1 + a", method), frame, method, weights=frame.w).save(path)
    text = path.read_text()
    assert (
        "secret" not in text and "patient" not in text and repr(float(frame.x3.iloc[0])) not in text
    )
    if method != "knn":
        assert not any(
            repr(value) in text for name in ("x1", "y", "w") for value in frame[name].tolist()
        )
        assert len(text) < 25_000


def test_the_file_grows_linearly_with_the_levels(path):
    sizes = []
    for levels in (2000, 8000):
        frame = random_frame(np.random.default_rng(0), 3 * levels).assign(id=lambda f: f.index // 3)
        fr.fit("y ~ x1 + C(id)", frame, cluster="id").save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 4.4 * sizes[0]


def test_what_needs_the_rows_says_so(d, path):
    fr.fit("y ~ x", d, weights=d.w).save(path)
    r = fr.load(path)
    for ask in (
        lambda: r.resid,
        r.influence,
        r.slopes,
        r.bootstrap,
        r.plot,
        lambda: r.with_cov("HC1"),
    ):
        with pytest.raises(fr.DataError, match="training rows"):
            ask()
    with pytest.raises(fr.DataError, match="not saved"):
        r.model.fit(d)
    assert r.test("x = 2").pvalue == fr.fit("y ~ x", d, weights="w").test("x = 2").pvalue
    r.save(path)
    assert str(fr.load(path)) == str(r)


@pytest.mark.parametrize(
    "levels",
    [
        [2**60, 2**60 + 1],
        [0.5, np.inf],
        [Decimal("1.10"), Decimal(2)],
        pd.date_range("2020-01-01", periods=2, tz="Europe/Rome"),
        pd.date_range("2020-01-01", periods=2, tz="dateutil/Europe/Rome"),
        pd.date_range("2020-01-01", periods=2, tz=datetime.timezone(datetime.timedelta(hours=2))),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        pd.period_range("2020Q1", periods=2, freq="Q"),
        pd.interval_range(0, 2),
        pd.to_timedelta([1, 2], "D"),
        [(1, "a"), (2, "b")],
        ["é\n", "\\"],
    ],
    ids=range(12),
)
def test_levels_of_any_type(d, path, levels):
    data = d.assign(g=pd.Series(levels).take(d.x % 2).set_axis(d.index))
    r = fr.fit("y ~ C(g)", data)
    r.save(path)
    assert fr.load(path).params.equals(r.params) and fr.load(path).predict(data).equals(
        r.predict(data)
    )


def test_functions_come_from_env_and_constants_from_the_file(d, path):
    r = fr.fit("y ~ cube(x) + I(z ** power)", d, env={"cube": lambda x: x**3, "power": 2})
    r.save(path)
    with pytest.raises(fr.DataError, match="'cube'.*env="):
        fr.load(path)
    assert fr.load(path, env={"cube": lambda x: x**3, "power": 9}).predict(d).equals(r.predict(d))


def test_a_model_that_could_not_be_loaded_is_not_saved(d, path):
    with pytest.raises(fr.FormulaError, match="vocabulary"):
        fr.fit("y ~ x.apply(lambda v: v**2)", d).save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    "code",
    [
        "open('marker', 'w')",
        "I(x + __import__('os').mkdir('marker'))",
        "x.to_csv('marker')",
        "np.save('marker', x)",
        "pd.io.common.os.mkdir('marker')",
        "x.map(lambda v: open('marker', 'w'))",
        "I(x + [open('marker', 'w') for v in x])",
        "x.__class__",
    ],
)
def test_an_edited_formula_is_refused(d, path, code, monkeypatch):
    monkeypatch.chdir(path.parent)
    fr.fit("y ~ log(x)", d).save(path)
    path.write_text(path.read_text().replace("log(x)", code))
    with pytest.raises(fr.DataError, match="edited"):
        fr.load(path)
    files.write(path, json.loads(path.read_text())["model"])  # As if the checksum were forged too.
    with pytest.raises(fr.FormulaError, match="vocabulary"):
        fr.load(path)
    assert os.listdir() == ["model.json"]


def test_a_saved_constant_cannot_unlock_a_builtin(d, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    fr.fit("y ~ I(x * open)", d, env={"open": 2}).save(path)
    edited = path.read_text().replace("x * open", "x * open('marker', 'w')")
    files.write(path, json.loads(edited)["model"])
    with pytest.raises(fr.FormulaError, match="not a function"):
        fr.load(path).predict(d)
    assert os.listdir() == ["model.json"]


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "not a saved"),
        (lambda text: "[1, 2]", "not a saved"),
        (lambda text: "[" * 100_000, "not a saved"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer"),
        (lambda text: text.replace("2.226", "3.226"), "damaged"),
    ],
)
def test_bad_files(d, path, spoil, message):
    fr.fit("y ~ x", d).save(path)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(fr.DataError, match=message):
        fr.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reformatted_file_loads(d, path, encoding):
    r = fr.fit("y ~ x", d)
    r.save(path)
    path.write_text(
        json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), encoding, newline="\r\n"
    )
    assert fr.load(path).params.equals(r.params)


def test_a_failed_save_leaves_the_old_file(d, path, monkeypatch):
    def full_disk(descriptor):
        assert path.read_bytes() == old  # A kill at this moment would lose nothing either.
        raise OSError("No space left on device")

    fr.fit("y ~ x", d).save(path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fr.fit("y ~ z", d).save(path)
    assert path.read_bytes() == old and os.listdir(path.parent) == ["model.json"]


def test_a_formula_that_names_a_module_pickles(d):
    model = fr.Model("y ~ I(np.log(x) * math.pi)", env={"math": math, "np": np})
    assert (
        copy.deepcopy(model).fit(d).params.equals(pickle.loads(pickle.dumps(model.fit(d))).params)
    )
