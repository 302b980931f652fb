"""The groups' random effects, in order, with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import spelled
from formulareg.plots import canvas
from formulareg.plotting.subject import Subject, heading

NAMED_GROUPS, MOST_GROUPS = 40, 400


def random_effects(
    result: Subject, effects: pd.DataFrame, margins: pd.DataFrame, alpha: float, axes: Any
) -> Any:
    """A panel for each column, with the groups in the order of the first."""
    count, width = effects.shape
    ranks = np.unique(np.linspace(0, count - 1, MOST_GROUPS).round().astype(int))
    shown = np.argsort(effects.to_numpy()[:, 0], kind="stable")[ranks]
    lines = NAMED_GROUPS * 2 // 3 if count > NAMED_GROUPS else count
    panels = canvas.panels(axes, (1, width), (max(7, 3 * width), 2.2 + 0.18 * lines))
    if own := axes is None:
        for ax in panels[1:]:
            ax.sharey(panels[0])
            ax.tick_params(labelleft=False)
    for ax, name in zip(panels, effects, strict=True):
        values, half = effects[name].to_numpy()[shown], margins[name].to_numpy()[shown]
        ax.axvline(0, **canvas.GUIDE)
        named = count <= NAMED_GROUPS
        (dots,) = ax.plot(values, ranks + 1, "o", markersize=4 if named else 1.5, zorder=3)
        style = {"color": dots.get_color(), "alpha": 1 if named else 0.35, "linewidth": 1.2}
        ax.hlines(ranks + 1, values - half, values + half, **style)
        canvas.Scale(str(name)).mark(ax.xaxis)
    label = str(effects.index.name)
    if count <= NAMED_GROUPS:
        names = [canvas.short(spelled(level), 30) for level in effects.index[shown].tolist()]
        panels[0].set_yticks(ranks + 1, names, **canvas.PLAIN)
    panels[0].set_ylabel(label if count <= NAMED_GROUPS else f"rank of {label}", **canvas.PLAIN)
    if own:
        thinned = f"; {len(shown):,} of {count:,} groups" * (len(shown) < count)
        about = f"random effects with {100 * (1 - alpha):g}% intervals{thinned}"
        text = f"{canvas.short(heading(result), 80)}\n{about}"
        panels[0].figure.suptitle(text, color=canvas.INK, **canvas.PLAIN)
    return panels[0].figure
