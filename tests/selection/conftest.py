import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Numbers, factors, weights and frequencies, on an index that is not the rows' position."""
    random, size = np.random.default_rng(5), 83
    frame = pd.DataFrame(random.normal(size=(size, 4)), columns=list("abcd"))
    frame["g"] = random.choice(list("pqr"), size)
    frame["h"] = random.choice(list("uvwx"), size)
    frame["year"] = random.integers(2001, 2021, size)
    frame["w"] = random.uniform(0.5, 3, size)
    frame["f"] = random.integers(1, 4, size)
    signal = frame.a + 0.4 * frame.b + frame.a * frame.c + (frame.g == "q")
    frame["y"] = 10 + signal + random.normal(size=size)
    frame["y2"] = frame.d + random.normal(size=size)
    return frame.set_axis(random.permutation(size) + 100)
