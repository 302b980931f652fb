"""Simulated panels, and the comparison of absorbed factors with their dummies."""

import warnings

import numpy as np
import pandas as pd

import formulareg as fr


def panel(rows=240, seed=0, units=30, firms=9):
    """Unbalanced, with two endogenous columns, p and q, and three instruments."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.integers(count, size=rows) for count in (units, 6, firms))
    x, v, z1, z2, z3, shock = rng.normal(size=(6, rows))
    p = z1 + 0.5 * z2 + 0.3 * x + shock + np.sin(a) + rng.normal(size=rows)
    q = z2 - z3 + 0.5 * shock + rng.normal(size=rows)
    effects = np.sin(a) + 0.2 * b + np.cos(c)
    y = x - v + 0.5 * p + q + effects + shock + rng.normal(size=rows) * (1 + np.abs(x))
    columns = {
        "y": y,
        "x": x,
        "v": v,
        "p": p,
        "q": q,
        "z1": z1,
        "z2": z2,
        "z3": z3,
        "a": a,
        "b": b,
        "c": c,
    }
    return pd.DataFrame(columns).assign(
        y2=x * v + effects + rng.normal(size=rows),
        g=rng.choice(list("rst"), rows),
        state=a // 3,
        w=rng.lognormal(size=rows),
        f=rng.integers(1, 4, rows),
    )


def quiet_fit(*arguments, **settings):
    with warnings.catch_warnings(action="ignore", category=fr.FormularegWarning):
        return fr.fit(*arguments, **settings)


def with_dummies(terms, factors, data, **settings):
    """The factors come first, so that an aliased term gives way to them."""
    dummies = (":".join(f"C({n})" for n in each.split(":")) for each in factors.split(" + "))
    return quiet_fit(f"{terms} + {' + '.join(dummies)}", data, **settings)


def assert_like_dummies(absorbed, dummies, rtol=1e-8):
    names = absorbed.params.index
    for figure in ("params", "bse", "pvalues"):
        ours, theirs = getattr(absorbed, figure), getattr(dummies, figure)[names]
        np.testing.assert_allclose(ours, theirs, rtol=rtol * 10, atol=1e-12, err_msg=figure)
    for figure in ("nobs", "df_resid", "df_model", "rsquared", "rsquared_adj", "llf", "aic", "mse"):
        if hasattr(dummies, figure):
            ours, theirs = getattr(absorbed, figure), getattr(dummies, figure)
            np.testing.assert_allclose(ours, theirs, rtol=rtol, err_msg=figure)
    np.testing.assert_allclose(absorbed.fittedvalues, dummies.fittedvalues, rtol=rtol, atol=rtol)
