import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from tests.timed import GAPPED

ROWS = GAPPED.assign(since=GAPPED.t - 5, treated=GAPPED.id % 2)


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("C(since, Treatment(-1))", "since"),
        ("relevel(C(since), ref=4)", "relevel(C(since),ref=4)"),
        ("treated * C(since, Treatment(-1))", "since:treated"),
    ],
)
def test_levels_are_in_order_with_the_reference_at_zero(terms, name):
    result = fr.fit(f"y ~ x + {terms}", ROWS, cluster="id")
    table = result.tidy(0.1).filter(regex=r"treated:" if ":" in name else "since", axis=0)
    ax = result.plot_coefficients(name, 0.1)
    assert_allclose(ax.lines[1].get_xydata().T, [range(-4, 4), np.insert(table.estimate, 3, 0)])
    ends = np.array(ax.collections[0].get_segments())[..., 1]
    assert_allclose(np.delete(ends, 3, axis=0), table[["lower", "upper"]])
    assert ax.lines[2].get_xydata().tolist() == [[-1, 0]]


@pytest.mark.parametrize("treated", ["treated", "I(treated > 0)"])
def test_the_chosen_reference_holds_where_another_level_is_aliased(treated, tmp_path):
    term = f"{treated}:C(since, Treatment(-1))"
    with pytest.warns(fr.FormularegWarning, match="Aliased"):
        fr.fit(f"y ~ {term} | id + t", ROWS, cov_type="HC1").save(tmp_path / "model.json")
    ax = fr.load(tmp_path / "model.json").plot_coefficients(term)
    rows = ROWS.assign(since=ROWS.since.where(ROWS.treated > 0, -1))
    expected = fr.fit("y ~ C(since, Treatment(-1)) | id + t", rows, cov_type="HC1")
    drawn = expected.plot_coefficients("since")
    assert_allclose(*(each.collections[0].get_segments() for each in (ax, drawn)), atol=1e-9)
    assert "against -1" in " ".join(ax.get_title().split())


def test_other_terms_and_calls():
    result = fr.fit("y ~ poly(x, 2) + C(since, Sum)", ROWS)
    assert result.plot_coefficients("since").lines[1].get_ydata().sum() == pytest.approx(0)
    assert len(result.plot_coefficients("poly(x, 2)").get_yticklabels()) == 2
    assert "90%" in result.plot_coefficients(0.1, plt.subplots()[1]).get_title()
    with pytest.raises(fr.DataError, match="no term 'year'"):
        result.plot_coefficients("year")
