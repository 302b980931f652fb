"""The numbers in the plots of effects, means and residuals."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulareg as fr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_partial_residuals_lie_about_their_term(penguins):
    rows = penguins.dropna()
    r = fr.fit("body_mass_g ~ log(bill_depth_mm) + species", rows)
    curve, levels = r.plot_terms(["bill_depth_mm", "species"]).axes
    x, y = max((dots.get_offsets() for dots in curve.collections), key=len).T
    slope, order = r.params["log(bill_depth_mm)"], np.lexsort((r.resid, rows.bill_depth_mm))
    rest = y - slope * np.log(x)
    # The dots lie about the curve as it is drawn: in straight pieces, which cut its corners.
    corner = abs(slope) * (np.diff(curve.lines[0].get_xdata()).max() / x.min()) ** 2 / 8
    assert np.ptp(rest[np.lexsort((rest, x))] - r.resid.to_numpy()[order]) < corner
    assert [t.get_text() for t in levels.get_xticklabels()] == ["Adelie", "Chinstrap", "Gentoo"]


def test_the_plot_of_means_shows_their_table(penguins):
    r = fr.fit("body_mass_g ~ species * sex", penguins)
    female, male = r.plot_means("species", by="sex").lines
    assert_allclose([*female.get_ydata(), *male.get_ydata()], r.means("species", "sex").estimate)


def test_the_guides_of_the_residual_plots(penguins):
    r = fr.fit("body_mass_g ~ flipper_length_mm", penguins)
    against_fitted, quantiles, *_ = r.plot().axes
    smooth = max(against_fitted.lines, key=lambda line: len(line.get_xdata())).get_xdata()
    assert_allclose(smooth[[0, -1]], [r.fittedvalues.min(), r.fittedvalues.max()])
    (line,) = quantiles.lines
    (x0, y0), (x1, y1) = line.get_xy1(), line.get_xy2()
    heights = y0 + (y1 - y0) / (x1 - x0) * (stats.norm.ppf([0.25, 0.75]) - x0)
    assert_allclose(heights, r.influence().standard_resid.quantile([0.25, 0.75]), atol=0.02)
    assert len(quantiles.texts) == 3


def test_a_title_has_two_lines_at_most(penguins):
    r = fr.fit("body_mass_g ~ . + log(flipper_length_mm) + sqrt(bill_depth_mm)", penguins)
    for ax in (r.plot_fit("bill_length_mm"), r.plot_coefficients(), r.plot_means("species")):
        assert ax.get_title().count("\n") <= 1
