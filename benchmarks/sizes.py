"""Every method and public function on five columns, at 200, 20,000 and 2M rows."""

import io
import tempfile
from functools import cache, partial
from pathlib import Path

import matplotlib
import numpy as np
import patsy
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model, model_selection
from sklearn.feature_selection import SequentialFeatureSelector
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic, outliers_influence, stattools

import formulareg as fr
from benchmarks import familiar
from benchmarks.data import count, errors, formula, names, numeric
from benchmarks.timing import Job

matplotlib.use("Agg")
FORMULA, X = formula(5), names(5)
SIZES = (200, 20_000, 2_000_000)
frame_of = cache(partial(numeric, columns=5))


def against_sklearn(method, options, estimator, frame):
    return {
        "ours": lambda: fr.fit(FORMULA, frame, method, **options).params,
        "scikit-learn": lambda: estimator.fit(frame[X], frame.y),
    }


def on_result(ours, theirs, frame):
    """A call on a fresh result, so that nothing is cached. The fit is not timed."""
    calls = {"ours": (lambda: fr.fit(FORMULA, frame), lambda r: ours(r, frame))}
    if theirs:
        peer = smf.ols(FORMULA, frame)
        calls["statsmodels"] = peer.fit, lambda r: theirs(r, frame)
    return calls


def least_squares(frame):
    return familiar.tall(frame, columns=5) | familiar.least_squares(frame, FORMULA)


def quantile(frame):
    return {
        "ours": lambda: errors(fr.fit(FORMULA, frame, "quantile", q=0.9)),
        "statsmodels": lambda: errors(smf.quantreg(FORMULA, frame).fit(0.9)),
    }


def design(frame):
    return {
        "ours": lambda: fr.design_matrices(FORMULA, frame),
        "patsy": lambda: patsy.dmatrices(FORMULA, frame, return_type="dataframe"),
    }


def split(frame):
    return {
        "ours": lambda: fr.split(frame),
        "scikit-learn": lambda: model_selection.train_test_split(
            frame, test_size=0.2, random_state=0
        ),
    }


def compare(frame):
    def loop():
        for width in (1, 3, 5):
            model, x = linear_model.LinearRegression(), frame[X[:width]]
            (
                model_selection.cross_val_score(model, x, frame.y, cv=5),
                model.fit(x, frame.y).score(x, frame.y),
            )

    return {
        "ours": lambda: fr.compare([formula(n) for n in (1, 3, 5)], frame, cv=5),
        "scikit-learn": loop,
    }


def select(frame):
    selector = SequentialFeatureSelector(linear_model.LinearRegression(), tol=1e-6)
    return {
        "ours": lambda: fr.select(FORMULA, frame, "forward", "cv", folds=5),
        "scikit-learn": lambda: selector.fit(frame[X], frame.y),
    }


def nested(frame):
    ours = [fr.fit(formula(width), frame) for width in (3, 5)]
    theirs = [smf.ols(formula(width), frame) for width in (3, 5)]
    return {
        "ours": lambda: fr.anova(*ours),
        "statsmodels": (
            lambda: [model.fit() for model in theirs],
            lambda fits: sm.stats.anova_lm(*fits),
        ),
    }


def bootstrap(frame):
    def loop():
        for seed in range(20):
            rows = frame.sample(frac=1, replace=True, random_state=seed)
            linear_model.LinearRegression().fit(rows[X], rows.y)

    return on_result(lambda r, _: r.bootstrap(20), None, frame) | {"scikit-learn": loop}


def peer_checks(r, _):
    diagnostic.linear_reset(r), diagnostic.het_breuschpagan(r.resid, r.model.exog)
    stattools.jarque_bera(r.resid), stattools.durbin_watson(r.resid), peer_vif(r, _)


def peer_vif(r, _):
    return [outliers_influence.variance_inflation_factor(r.model.exog, n) for n in range(1, 6)]


def round_trip(save, load):
    def call(result, _):
        with tempfile.TemporaryDirectory() as folder:
            save(result, Path(folder, "model"))
            load(Path(folder, "model"))

    return call


def draw(plot):
    def call(result, _):
        figure = plot(result).figure
        figure.savefig(io.BytesIO())
        matplotlib.pyplot.close(figure)

    return call


def neighbors(frame):
    new, peer = frame.iloc[::10], familiar.knn_peer(len(frame))
    return {
        "ours": lambda: fr.fit(FORMULA, frame, "knn", standardize=False).neighbors(new),
        "scikit-learn": lambda: peer.fit(frame[X], frame.y).kneighbors(new[X]),
    }


def errors_plot(frame):
    table = fr.compare({n: formula(n) for n in range(1, 6)}, frame)
    return {"ours": partial(draw(fr.plot_errors), table, None)}


ON_RESULTS = {
    "`summary()`": (lambda r, _: str(r.summary()),) * 2,
    "`predict`": (lambda r, frame: r.predict(frame),) * 2,
    "`predict` with intervals": (
        lambda r, frame: r.predict(frame, "prediction"),
        lambda r, frame: r.get_prediction(frame).conf_int(obs=True),
    ),
    "`evaluate`": (lambda r, f: r.evaluate(f), lambda r, f: ((f.y - r.predict(f)) ** 2).mean()),
    "`with_cov`, HAC": (
        lambda r, _: r.with_cov("HAC", lags=8).bse,
        lambda r, _: r.get_robustcov_results("HAC", maxlags=8).bse,
    ),
    "`test`": (lambda r, _: r.test("x0 = x1"), lambda r, _: r.f_test("x0 = x1")),
    "`anova()`": (lambda r, _: r.anova(), lambda r, _: sm.stats.anova_lm(r, typ=2)),
    "`influence`": (lambda r, _: r.influence(), lambda r, _: r.get_influence().cooks_distance),
    "`vif`": (lambda r, _: r.vif(), peer_vif),
    "`check`": (lambda r, _: r.check(), peer_checks),
    "`table`": (lambda r, _: str(fr.table([r, r])), lambda r, _: str(summary_col([r, r]))),
    "`save` and `load`": (
        round_trip(lambda r, path: r.save(path), fr.load),
        round_trip(lambda r, path: r.save(path), sm.load),
    ),
    "`slopes`": (lambda r, _: r.slopes(), None),
    "`validate`": (fr.validate, None),
    "`plot`, saved": (draw(lambda r: r.plot()), None),
    "`plot_fits`, saved": (draw(lambda r: fr.plot_fits([r], "x0")), None),
}
PREPARERS = {
    "OLS": least_squares,
    "WLS": partial(familiar.tall, weights="w", columns=5),
    "LAD": partial(familiar.lad, text=FORMULA),
    "Quantile, with errors": quantile,
    "KNN, a tenth as many queries": lambda frame: familiar.knn(
        frame, numeric(len(frame) // 10, 5, 1), 5
    ),
    "`neighbors`, with the fit": neighbors,
    "Descent, to convergence": partial(against_sklearn, "gd", {}, linear_model.SGDRegressor()),
    "Ridge": partial(against_sklearn, "ridge", {"penalty": 0.1}, linear_model.Ridge()),
    "Ridge, tuned over 100 penalties": partial(
        against_sklearn, "ridge", {}, linear_model.RidgeCV(np.logspace(-5, 5, 100))
    ),
    "Lasso": partial(against_sklearn, "lasso", {"penalty": 0.1}, linear_model.Lasso(0.1)),
    "Elastic net, tuned": partial(
        against_sklearn, "elastic_net", {}, linear_model.ElasticNetCV(cv=10)
    ),
    "`design_matrices`": design,
    "`split`": split,
    "`cross_validate`": partial(familiar.cross_validation, columns=5),
    "`compare`": compare,
    "`plot_errors`, saved": errors_plot,
    "`select`": select,
    "`anova(a, b)`": nested,
    "`bootstrap`, 20 times": bootstrap,
    **{name: partial(on_result, *calls) for name, calls in ON_RESULTS.items()},
}


def jobs():
    return [
        Job(
            f"{name}, {count(rows)} rows",
            lambda prepare=prepare, rows=rows: prepare(frame_of(rows)),
        )
        for name, prepare in PREPARERS.items()
        for rows in SIZES
    ]
