"""The bundled data sets."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from formulareg.errors import check_choice

_PACKAGE = Path(__file__).parent
# A wheel holds the files inside the package. The repository has its one copy beside it.
FOLDER = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"


def load_dataset(name: str) -> pd.DataFrame:
    """One of "advertising_simulated", "engel", "grunfeld", "penguins" and "stackloss"."""
    check_choice("name", name, sorted(path.stem for path in FOLDER.glob("*.csv")))
    return pd.read_csv(FOLDER / f"{name}.csv")
