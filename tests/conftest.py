import os
from pathlib import Path

import pandas as pd
import pytest

import formulareg as fr

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def reference():
    """The folder of data sets that state no licence, and so are not in the repository."""
    folder = os.environ.get("FORMULAREG_REFERENCE_DATA")
    if not folder:
        pytest.skip("FORMULAREG_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def advertising(reference):
    return pd.read_csv(reference / "advertising.csv")


@pytest.fixture
def simulated():
    return fr.load_dataset("advertising_simulated")


@pytest.fixture
def penguins():
    return fr.load_dataset("penguins")


@pytest.fixture
def d():
    """Eight rows whose answers are known from R and exact arithmetic."""
    columns = {
        "x": [1, 2, 3, 4, 5, 6, 7, 8],
        "y": [2, 5, 4, 9, 8, 13, 12, 20],
        "z": [3, 1, 4, 1, 5, 9, 2, 6],
        "w": [1, 2, 1, 3, 1, 2, 1, 4],
        "g": list("aabbccab"),
    }
    return pd.DataFrame(columns)
