"""Files of format 2 stand for users' models, and keep saying what they said."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from make_format_2 import FOLDER, reported
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.methods import METHODS
from formulareg.saved.records import RECORDS

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_reports_what_it_did(name):
    loaded = fr.load(FOLDER / f"{name}.json")
    found = reported(loaded, pd.DataFrame(EXPECTED["new"]))
    for figure, values in EXPECTED["models"][name].items():
        assert_allclose(np.array(found[figure], float), np.array(values, float), 1e-9, 1e-12)
    assert loaded.model.formula in str(loaded)


def test_every_kind_of_record_is_in_some_file():
    text = "".join(path.read_text() for path in FOLDER.iterdir())
    assert sorted(RECORDS.keys() - set(re.findall(r'"\$": ?"(\w+)"', text))) == []


def test_every_method_is_in_some_file():
    saved = {fr.load(FOLDER / f"{name}.json").model.method for name in EXPECTED["models"]}
    assert saved == set(METHODS)
