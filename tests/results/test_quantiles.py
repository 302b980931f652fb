"""Several quantiles are each quantile's own fit."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import formulareg as fr
from formulareg.design.encode import FrameRows
from tests.chunked import in_chunks
from tests.results.test_groups import DATA, NEW, table

QS = [0.5, 0.1, 0.9]


@pytest.mark.parametrize("settings", [{}, {"cluster": "unit"}, {"weights": "w"}])
def test_each_quantile_has_its_own_fit(settings, tmp_path):
    formula = "y ~ x + f + offset(z)"
    r = fr.fit(formula, DATA, "quantile", q=np.array(QS), **settings)
    r.save(tmp_path / "model.json")
    streamed = fr.fit(formula, in_chunks(DATA, 100), "quantile", q=QS, **settings)
    assert list(r.params.columns) == list(r.glance().index) == QS
    assert fr.validate(r, DATA).ok
    folded = fr.cross_validate(r, DATA, 3)
    for q in QS:
        own = fr.fit(formula, DATA, "quantile", q=q, **settings)
        for each in (r, streamed, fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r))):
            assert each[q].model == own.model and each.model == r.model
            assert_frame_equal(each.tidy().loc[q], own.tidy())
            assert_frame_equal(each.predict(NEW, "confidence")[q], own.predict(NEW, "confidence"))
            assert_allclose(each.evaluate(NEW)[q], own.evaluate(NEW))
        assert_allclose(r.augment(NEW)[f"resid_{q}"], NEW.y - own.predict(NEW))
        assert_allclose(r.predict()[q], own.fittedvalues)
        assert_allclose(folded.predictions[q], fr.cross_validate(own, DATA, 3).predictions)


def test_the_rows_are_encoded_once(monkeypatch):
    data, encoded, encode = table(30_000), [], FrameRows.at_levels
    monkeypatch.setattr(
        FrameRows, "at_levels", lambda *a: encoded.append(len(block := encode(*a))) or block
    )
    r = fr.fit("y ~ x", data, "quantile", q=QS)
    assert sum(encoded) == r.nobs


def test_plots():
    r = fr.fit("y ~ x", DATA, "quantile", q=QS)
    panels = r.plot_coefficients(0.1).axes
    assert [ax.get_title() for ax in panels] == ["Intercept", "x"]
    assert_allclose(panels[1].lines[0].get_xydata(), [[q, r[q].params.x] for q in sorted(QS)])
    band = panels[1].collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 0.9, 1]), r[0.9].conf_int(0.1).loc["x"])
    for q, line in zip(QS, r.plot_fit().lines, strict=True):
        assert_allclose(line.get_ydata(), r[q].predict({"x": line.get_xdata()}))
    plt.close("all")


def test_clear_errors():
    for q, message in [([], "at least one"), ([0.5, 0.5], "different"), ([0.5, 90], "0 and 1")]:
        with pytest.raises(fr.DataError, match=message):
            fr.fit("y ~ x", DATA, "quantile", q=q)
    with pytest.raises(fr.DataError, match="single response"):
        fr.fit("y + z ~ x", DATA, "quantile", q=QS)
    with pytest.raises(fr.DataError, match="one quantile in each"):
        fr.compare([fr.Model("y ~ x", "quantile", q=QS)], DATA)
    with pytest.raises(KeyError, match="There are 0.5"):
        fr.fit("y ~ x", DATA, "quantile", q=[0.5])[0.4]
