"""Rows and predictions are never lost in silence."""

import numpy as np
import pandas as pd
import pytest

import formulareg as fr


@pytest.mark.parametrize("settings", [{}, {"by": "sex"}, {"method": "lad"}])
def test_dropping_most_rows_warns(penguins, settings):
    data = penguins.dropna().assign(tag=lambda d: np.where(np.arange(len(d)) % 3, np.nan, d.year))
    with pytest.warns(fr.FormularegWarning, match=r"222 of 333 rows .* tag \(222\).*'fill'"):
        fr.fit("body_mass_g ~ tag", data, **settings)
    assert np.sum(fr.fit("body_mass_g ~ tag", data, missing="fill", **settings).nobs) == 333


def test_blanked_predictions_are_counted(d):
    r = fr.fit("y ~ g + C(w > 1) + C(z % 2)", d)
    new = pd.DataFrame({"g": ["a", "q", "r", None], "w": 1, "z": [1, 0.5, 1, 1]})
    with pytest.warns(fr.FormularegWarning, match=r"NaN for 2 of 4 rows.*'g'.*C\(z % 2\)"):
        assert r.predict(new, unseen="nan").isna().tolist() == [False, True, True, True]
    with pytest.raises(fr.DataError, match=r"g has the level 'q'.*C\(z % 2\) has the level 0.5"):
        r.predict(new)
    with pytest.warns(fr.FormularegWarning, match="NaN for 2 of 4 rows.*'g'"):
        fr.fit("y ~ 1", d, by="g").predict(new, unseen="nan")
