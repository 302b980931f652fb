"""Models that were saved under other rules for their terms keep their values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr

FOLDER = Path(__file__).parent / "format-1/varied"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ENV = {"own": lambda values: values.fillna(7) * 2}


@pytest.mark.filterwarnings("ignore:.*outside its boundary knots")
@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_predicts_what_it_did_and_saves_again(name, tmp_path):
    expected, new = EXPECTED["models"][name], pd.DataFrame(**EXPECTED["new"])
    new["t"] = pd.date_range("2020-01-01", periods=4, tz="Europe/Rome")[new.k]
    first = fr.load(FOLDER / f"{name}.json", env=ENV)
    first.save(tmp_path / "again.json")
    for r in (first, fr.load(tmp_path / "again.json", env=ENV)):
        assert_allclose(r.predict(new), np.array(expected["predicted"], float), rtol=1e-11)
        for figure in ("params", "bse"):
            assert_allclose(getattr(r, figure)[:8], np.array(expected[figure], float), rtol=1e-11)
        assert r.nobs == expected["nobs"] and str(r) == str(first)
        # A level's name shows where this machine keeps its time zones.
        assert list(r.params.index[:8]) == expected["names"] or name == "dateutil_zone"
