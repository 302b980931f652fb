"""Panels for the tests of time, and R's answers on them."""

import json
from pathlib import Path

import pandas as pd

R = json.loads((Path(__file__).parent / "reference" / "time.json").read_text())
GAPPED = pd.DataFrame(R["data"])  # 40 units over 8 periods, with gaps and out of order.
SMALL = pd.DataFrame(
    {
        "id": list("aaaabbbbcccc"),
        "t": [1, 2, 3, 4, 1, 2, 4, 5, 1, 2, 3, 4],
        "x": [1, 3, 2, 5, 20, 22, 21, 25, 9, 8, 12, 10],
        "y": [4, 2.1, 5.9, 4.2, 30, 40.1, 50, 42.2, 20, 17.8, 16.1, 24],
    }
)
PANEL = {"time": "t", "panel": "id"}


def earlier(frame, values, steps=1):
    """The values of the same unit that many steps before, by a join."""
    known = pd.Series(values).set_axis(pd.MultiIndex.from_frame(frame[["id", "t"]]))
    wanted = pd.MultiIndex.from_arrays([frame["id"], frame["t"] - steps])
    return known.reindex(wanted).set_axis(frame.index)
