"""Seeded random frames and formulas that plain patsy can read too."""

import pandas as pd

NUMERIC = [
    *["x1", "x2", "x3", "k", "np.log(pos)", "I(x1 * x2)", "I(x3 ** 2)", "np.sin(x2)"],
    *[
        "center(x1)",
        "scale(x2)",
        "standardize(x3, ddof=1)",
        "bs(x1, df=4)",
        "bs(pos, df=3, degree=2)",
    ],
    *["cr(x2, df=3, constraints='center')", "cc(x3, df=3, constraints='center')"],
    "te(cr(x1, df=3), cc(x3, df=2), constraints='center')",
]
FACTORS = {
    "a": ["a", "C(a)", "C(a, Sum)", "C(a, Helmert)", "C(a, Treatment('q'))", "C(a, Poly)"],
    "b": ["b", "C(b, Diff)", "C(b, Sum(omit=0))", "C(b, levels=['u', 'v'])"],
    "many": ["many", "C(many, Treatment(3))"],
    "number": ["C(number)", "C(number % 2)"],
    "flag": ["flag", "I(x1 > 0)"],
}


def random_frame(rng, rows=400):
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x1", "x2", "x3"])
    frame["pos"] = rng.gamma(3, 2, rows)
    frame["k"] = rng.integers(0, 50, rows)
    frame["a"] = rng.choice(list("pqr"), rows)
    frame["b"] = pd.Categorical(rng.choice(list("uv"), rows), categories=["v", "u"])
    frame["many"] = rng.choice([f"m{level:02}" for level in range(14)], rows)
    frame["number"] = rng.choice([3, 10, 25], rows)
    frame["flag"] = rng.random(rows) < 0.5
    frame["w"] = rng.uniform(0.2, 3, rows)
    frame["f"] = rng.integers(1, 4, rows)
    frame["y"] = 1 + frame.x1 - frame.x2 + (frame.a == "q") + rng.normal(size=rows)
    frame["y2"] = frame.x3 + rng.normal(size=rows)
    return frame


def random_formula(rng, terms=4):
    """Each factor keeps one spelling, so that the design is seldom aliased."""
    factors = [rng.choice(spellings) for spellings in FACTORS.values()]
    pool = [*rng.choice(NUMERIC, 3, replace=False), *factors]
    chosen = []
    for _ in range(rng.integers(1, terms + 1)):
        parts = rng.choice(pool, rng.choice([1, 1, 2, 2, 3]), replace=False)
        chosen.append(rng.choice([":", "*", "/"]).join(parts))
    return "y ~ " + rng.choice(["", "", "0 + "]) + " + ".join(chosen)


def for_method(formula, method, group="number"):
    """The formula, with the random term that a mixed model needs."""
    return f"{formula} + (1 | {group})" if method == "mixed" else formula
