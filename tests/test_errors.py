"""Hints that name the right thing or nothing, and no change to the state of the process."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import formulareg as fr


@pytest.mark.parametrize(
    "mistake, said, unsaid",
    [
        (lambda d: fr.fit("y ~ x", d, cov_type="robust"), "mean 'HC1'", "mean 'nonrobust'"),
        (lambda d: fr.fit("y ~ x", d, "loess"), "must be one of", "Did you mean"),
        (lambda d: fr.fit("y ~ x", d, "laso"), "mean 'lasso'", "mean 'lad'"),
        (lambda d: fr.fit("y ~ x", d.assign(age=1), weights="1/age"), "Compute", "Did you mean"),
        (lambda d: fr.fit("y ~ x", d).coef_, "mean 'params'", "conf_int"),
        (lambda d: fr.fit("y ~ x", d).mse_resid, "mean 'scale'", "'resid'"),
        (lambda d: fr.fit("y ~ x", d).conf_int(0.95), "alpha=0.05", "Did you mean"),
        (lambda d: fr.fit("y ~ x", d).predict(d, "prediction", 0.9), "alpha=0.1", "Did you mean"),
        (lambda d: fr.fit("y ~ x", d).fit(), "trailing .fit()", "Did you mean"),
        (lambda d: fr.fit("y ~ x", d).anova(typ=2), "mean 'type'", "unexpected"),
    ],
)
def test_hints(d, mistake, said, unsaid):
    with pytest.raises((fr.DataError, AttributeError, TypeError)) as caught:
        mistake(d)
    assert said in str(caught.value) and unsaid not in str(caught.value)


def test_threads_leave_the_warning_filters_alone(simulated):
    r = fr.fit("sales ~ TV + radio", simulated)
    jobs = [
        lambda: r.bootstrap(50).conf_int(),
        lambda: fr.cross_validate(r, simulated, method="lad"),
        lambda: fr.select(r, simulated, method="lad"),
        lambda: fr.validate(r, simulated),
    ]
    for job in jobs:  # Some libraries add filters of their own as they are imported.
        job()
    before, show = list(warnings.filters), warnings.showwarning
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda job: job(), jobs * 6))
    assert (warnings.filters, warnings.showwarning) == (before, show)


def test_a_kernel_compiles_where_no_cache_can_be_written(tmp_path):
    code = (
        "import numpy as np; from formulareg.numerics.kernels import add_column_products as add\n"
        "parts = np.arange(2), np.zeros(1, int), np.full(1, 3.0); out = np.zeros((1, 1))\n"
        "add(out, parts, parts); print(out.item())"
    )
    # numba may then use only a folder that the user names, and this one cannot be made.
    (tmp_path / "file").touch()
    env = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/cache"),
    }
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | env) == b"9.0\n"
