"""Made tests/saved/format-1-columns. It must run under a formulareg that writes format 1."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import formulareg as fr

FOLDER = Path(__file__).with_name("format-1-columns")
FORMULAS = {
    "padded_names": "y ~ `BMI ` + `x ` + x",
    "padded_level": "y ~ padded",
    "two_spellings": "y ~ x + C(both, Treatment('WD '))",
    "empty_level": "y ~ empty",
    "padded_constant": "y ~ I(both == 'WD ') + I(both %in% c('New', ' COD'))",
    "clean_constant": "y ~ I(both == 'WD')",
    "dates": "y ~ x * C(day)",
    "decimals": "y ~ 0 + C(price)",
}


def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=48) for name in ("y", "x", "x ", "BMI ")}
    levels = {
        "padded": ["WD ", " New", "COD"],
        "both": ["WD", "WD ", "New", " COD"],
        "empty": ["", "a", "b"],
        "day": pd.date_range("2024-01-01", periods=3).date,
        "price": [Decimal("19.99"), Decimal("0.10")],
    }
    return pd.DataFrame(columns | {name: rng.choice(each, 48) for name, each in levels.items()})


if __name__ == "__main__":
    FOLDER.mkdir()
    expected = {}
    for name, formula in FORMULAS.items():
        result = fr.fit(formula, table())
        result.save(FOLDER / f"{name}.json")
        expected[name] = {"names": list(result.params.index), "fit": list(result.predict(table()))}
    (FOLDER / "expected.json").write_text(json.dumps(expected))
