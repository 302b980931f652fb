"""Models from when spaces counted, and levels had whatever type their source gave them."""

import json

import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from tests.saved.make_format_1_columns import FOLDER, FORMULAS, table

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", FORMULAS)
def test_they_predict_what_they_did(name, tmp_path):
    frame, expected = table(), EXPECTED[name]
    frame.to_csv(tmp_path / "data.csv", index=False)
    frame.to_parquet(tmp_path / "data.parquet")
    sources = [frame, frame.astype(object), lambda: [frame], tmp_path / "data.parquet"]
    # This model cannot show that it was not fitted to a CSV file, whose text was always trimmed.
    sources += [tmp_path / "data.csv"] * (name != "clean_constant")
    fr.load(FOLDER / f"{name}.json").save(tmp_path / "again.json")
    for model in map(fr.load, (FOLDER / f"{name}.json", tmp_path / "again.json")):
        assert list(model.params.index) == expected["names"]
        for source in sources:
            assert_allclose(model.predict(source), expected["fit"], rtol=1e-12)


def test_they_take_trimmed_rows_too():
    trimmed = table().assign(padded=table().padded.str.strip())
    found = fr.load(FOLDER / "padded_level.json").predict(trimmed)
    assert_allclose(found, EXPECTED["padded_level"]["fit"], rtol=1e-12)
