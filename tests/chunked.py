"""Data and comparisons for the tests of rows that are read in chunks."""

import numpy as np
import pandas as pd


def sample(rows=600, seed=0):
    """A level that comes last, one only in dropped rows, and columns that start blank."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.gamma(2, size=rows)
    g = rng.choice(["b", "c", "d"], rows).astype(object)
    g[-9:] = "a"
    frame = pd.DataFrame(
        {
            "y": 1 + 2 * x - z + (g == "c") + rng.normal(size=rows),
            "y2": x * z + rng.normal(size=rows),
            "x": x,
            "z": z,
            "g": g,
            "lost": rng.choice(["p", "q"], rows).astype(object),
            "late": np.where(np.arange(rows) < rows // 3, np.nan, rng.normal(size=rows)),
            "word": np.where(np.arange(rows) < rows // 3, None, rng.choice(["u", "vv"], rows)),
            "w": rng.uniform(0.5, 2, rows),
            "f": rng.integers(0, 4, rows),
            "firm": rng.integers(0, 25, rows),
        }
    )
    frame.loc[[5, rows // 2], ["lost", "y"]] = ["aa", np.nan]
    return frame


def in_chunks(frame, rows=97):
    """A function that gives the rows in chunks, some of them empty."""

    def chunks():
        yield frame.iloc[:0]
        for start in range(0, len(frame), rows):
            yield frame.iloc[start : start + rows]
            yield frame.iloc[:0]

    return chunks


def assert_close(found, expected, rtol=1e-9):
    check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
    check(found, expected, rtol=rtol, atol=rtol / 100, check_index_type=False)


def assert_same_fit(found, expected, rtol=1e-9):
    assert_close(found.params, expected.params, rtol)
    for name in ("nobs", "n_dropped", "rsquared"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol)
    if hasattr(expected, "bse"):
        assert_close(found.bse, expected.bse, rtol)


FITS = [
    ("y ~ x + z * g", {}),
    ("y ~ x + lost", {}),
    ("y ~ late + word", {}),
    ("y ~ x + g", {"method": "wls", "weights": "w"}),
    ("y ~ center(x) + bs(z, df=5) + g", {"freq_weights": "f"}),
    ("y + y2 ~ x + g", {}),
    ("y ~ x + g", {"cov_type": "HC3", "weights": "w"}),
    ("y ~ x + g", {"cluster": "firm"}),
    ("y ~ x + z", {"cluster": ["firm", "g"]}),
    ("y ~ x + g", {"cov_type": "HAC", "lags": 4}),
    ("y ~ x + z + g + lost", {"method": "ridge", "penalty": 0.1}),
    ("y ~ x + z + g", {"method": "lasso", "penalty": 0.05}),
    ("f ~ x + lost + offset(z / 9)", {"family": "poisson", "cluster": "firm"}),
    ("word ~ x + g", {"family": "binomial", "link": "probit"}),
    ("y ~ z + lost + (0 + z | firm) + (1 | g)", {"weights": "w"}),
    ("y ~ x + z + lost", {"method": "lad"}),
    ("y ~ x + z", {"method": "quantile", "q": 0.8, "weights": "w"}),
]
