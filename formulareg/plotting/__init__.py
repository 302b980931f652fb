"""From a result to the numbers behind each plot."""

from formulareg.plotting.diagnostics import probabilities, residuals
from formulareg.plotting.effects import means, terms
from formulareg.plotting.estimates import coefficients, params_path
from formulareg.plotting.fits import fit, plot_fits, surface
from formulareg.plotting.groups import random_effects
from formulareg.plotting.losses import history, path, plot_errors, sizes
from formulareg.plotting.several import coefficients_across, group_fits

__all__ = [
    "coefficients",
    "coefficients_across",
    "fit",
    "group_fits",
    "history",
    "means",
    "params_path",
    "path",
    "plot_errors",
    "plot_fits",
    "probabilities",
    "random_effects",
    "residuals",
    "sizes",
    "surface",
    "terms",
]
