"""Tuned ridge, elastic net and logistic fits, on ten folds and a hundred penalties.

python -m benchmarks Penalised

The folds differ, so the answers are checked at the penalty that the peer chose.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV

import formulareg as fr
from benchmarks.data import count, names
from benchmarks.timing import Job

L1_RATIOS = {"ridge": 0.0, "elastic_net": 0.5, "lasso": 1.0}
AGREEMENT = 1e-2  # The peer stops early by default.


def tuned(method, rows, columns, family=None):
    import adelie

    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.normal(size=(rows, columns)))
    y = x[:, :20] @ rng.normal(size=20) + rng.logistic(size=rows)
    y = 1.0 * (y > 0) if family else y
    frame = pd.DataFrame(x, columns=names(columns)).assign(y=y)
    ours = partial(fr.fit, "y ~ .", frame, method, family=family, standardize=False)

    def peer():
        model = getattr(adelie.glm, family or "gaussian")(y)
        settings = {"alpha": L1_RATIOS[method], "progress_bar": False}
        found = adelie.cv_grpnet(x, model, n_folds=10, min_ratio=0.01, seed=0, **settings)
        path = found.fit(x, model, **settings)
        return path.lmdas[-1], path.betas[-1].toarray()[0]

    penalty, coef = peer()
    np.testing.assert_allclose(ours(penalty=penalty).params.iloc[1:], coef, atol=AGREEMENT)
    calls = {"ours": lambda: ours().params, "adelie": peer}
    if method == "lasso" and not family and rows > columns:  # Its cross-products then win.
        calls["scikit-learn"] = partial(LassoCV(cv=10).fit, x, y)
        fit = calls["scikit-learn"]()
        np.testing.assert_allclose(ours(penalty=fit.alpha_).params[1:], fit.coef_, atol=AGREEMENT)
    return calls


def jobs():
    wide = [(200, 3000), (500, 20_000)]
    cases = [(m, *shape, None) for m in ("ridge", "elastic_net") for shape in [*wide, (5000, 500)]]
    cases += [
        (m, *shape, "binomial") for m in ("ridge", "lasso") for shape in [*wide, (20_000, 20)]
    ]
    return [
        Job(
            f"Tuned {'logistic ' * bool(family)}{method.replace('_', ' ')}, "
            f"{count(rows)} × {columns:,}",
            partial(tuned, method, rows, columns, family),
        )
        for method, rows, columns, family in cases
    ]
