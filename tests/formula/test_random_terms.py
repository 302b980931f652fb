"""Reading lme4's random terms."""

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.formula.random_terms import parse_mixed

COLUMNS = ("y", "x", "z", "a", "b", "c", "my group")


def read(text):
    formula = parse_mixed(text, COLUMNS)

    def spelled(terms):
        return " + ".join(":".join(term) or "1" for term in terms)

    random = [f"{spelled(t.effects)} | {':'.join(t.factors)}" for t in formula.random]
    return spelled(formula.terms), *random


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ (1|a)", ("1", "1 | a")),
        ("y ~ (x | a) + z - 1", ("z", "1 + x | a")),
        ("y ~ x + (0 + x | a) + z", ("1 + x + z", "x | a")),
        ("y ~ x + (x - 1 | a)", ("1 + x", "x | a")),
        ("y ~ (x * z || a)", ("1", "1 | a", "x | a", "z | a", "x:z | a")),
        ("y ~ (x | a/b/c)", ("1", "1 + x | a", "1 + x | a:b", "1 + x | a:b:c")),
        ("y ~ (1 | a:b) + (0 + x | b:a)", ("1", "1 | a:b", "x | a:b")),
        ("y ~ (log(x) | `my group`)", ("1", "1 + log(x) | my group")),
        ("y ~ . - z - c - `my group` + (1 | a:b)", ("1 + x", "1 | a:b")),
        ("y ~ I((x > 0) | (z > 0)) + (1 | a)", ("1 + I((x > 0) | (z > 0))", "1 | a")),
        ("y ~ I(a == '(1 | b)')", ("1 + I(a == '(1 | b)')",)),
    ],
)
def test_spellings(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("right", "settings", "message"),
    [
        ("x * (1 | a)", {}, "can only be added"),
        ("(1 | a):x", {}, "can only be added"),
        ("x - (1 | a)", {}, "can only be added"),
        ("( | a)", {}, "needs both sides"),
        ("(0 | a)", {}, "no effects"),
        ("(x | 1)", {}, "factor that makes the groups"),
        ("(1 | a | b)", {}, "one bar"),
        ("(1 | a", {}, "never closed"),
        ("(1 | aa)", {}, "no column named 'aa'"),
        ("(y | a)", {}, "is the response"),
        ("(offset(x) | a)", {}, "offset cannot be random"),
        ("(x | a) + (z | a)", {}, "already has a random intercept"),
        ("x + (1 | a) | b", {}, "absorbed factors"),
        ("(1 | a) | x ~ z", {}, "instruments"),
        ("x", {"method": "mixed"}, "needs a random term"),
        ("(1 | a)", {"method": "lasso"}, "'lasso' takes no random terms"),
        ("(1 | a)", {"family": "poisson"}, "no family="),
        ("(1 | a)", {"cov_type": "HC1"}, "no robust errors"),
        ("(1 | a)", {"cluster": "a"}, "groups="),
        ("(1 | a)", {"reml": "no"}, "reml must be"),
    ],
)
def test_mistakes(right, settings, message):
    data = pd.DataFrame(np.arange(70).reshape(10, 7) % 4, columns=COLUMNS)
    with pytest.raises(fr.FormularegError, match=message):
        fr.fit(f"y ~ {right}", data, **settings)
