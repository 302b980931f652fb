"""The plots of predicted probabilities: binned residuals, calibration and the ROC curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from formulareg.inference.classification import Outcomes
from formulareg.plots.canvas import GREY, GUIDE, INK
from formulareg.plots.residuals import ACCENT, Residuals, panel, quantiles

CALIBRATION_BINS, MOST_BINS = 10, 40
MOST_CORNERS = 2000  # Of the ROC curve. More would not show.
Z = 1.96


def draw(axes: Sequence[Any], rows: Residuals, outcomes: Outcomes) -> None:
    fitted = "fitted probability"
    bins = int(np.clip(rows.counts.sum() ** 0.5, 2, MOST_BINS))
    weight, expected, seen, variance = outcomes.binned(bins)
    panel(axes[0], "Binned residuals", fitted, "mean residual", ["95% should lie in the band"])
    x, band = expected / weight, Z * np.sqrt(variance) / weight
    axes[0].fill_between(x, -band, band, color=GREY, alpha=0.2, linewidth=0)
    axes[0].axhline(0, **GUIDE)
    gaps = (seen - expected) / weight
    axes[0].scatter(x, gaps, 18, color=[ACCENT if out else INK for out in np.abs(gaps) > band])

    panel(axes[1], "Normal Q-Q", "normal quantile", rows.name)
    if np.isfinite(rows.standardised).any():
        quantiles(axes[1], rows)

    panel(axes[2], "Calibration", fitted, "observed share", ["with 95% intervals"])
    weight, expected, seen, _ = outcomes.binned(min(bins, CALIBRATION_BINS))
    x, share = expected / weight, seen / weight
    # Wilson's interval stays within 0 and 1.
    centre = (seen + Z**2 / 2) / (weight + Z**2)
    half = Z * np.sqrt(np.abs(seen * (1 - share)) + Z**2 / 4) / (weight + Z**2)
    axes[2].vlines(x, centre - half, centre + half, color=GREY, linewidth=1)
    axes[2].plot(x, share, "o-", color=ACCENT, markersize=4, linewidth=1.2)
    axes[2].axline((x[0], x[0]), slope=1, **GUIDE)

    notes = [f"AUC {outcomes.auc:.3f}, on the training rows"]
    panel(axes[3], "ROC curve", "false positive rate", "true positive rate", notes)
    curve = outcomes.roc
    shown = np.unique(curve.sum(axis=0).searchsorted(np.linspace(0, 2, MOST_CORNERS)))
    axes[3].plot(*curve.take(shown, axis=1, mode="clip"), color=ACCENT, linewidth=1.5)
    axes[3].axline((0, 0), slope=1, **GUIDE)
