"""Degrees of freedom that vary with the contrast."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import formulareg as fr
from formulareg.inference.satterthwaite import Satterthwaite
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.covariance import Covariance

A, B = np.array([1.0, 4, 2, 8, 5]), np.array([10.0, 30, 14, 2, 25, 41, 7, 19])


@pytest.fixture
def two_means():
    """Each sample's variance is chi-squared, with a relative error of √(2 / df)."""
    variances, df = np.array([stats.sem(A), stats.sem(B)]) ** 2, np.array([len(A), len(B)]) - 1
    covariance = Covariance(np.eye(2), np.diag(variances))
    changes = np.array([np.diag(row) for row in np.diag(variances * np.sqrt(2 / df))])
    return Uncertainty(covariance, 11, "", varying_df=Satterthwaite(covariance, changes))


def test_a_difference_of_means_gets_welchs_test(two_means):
    contrast, welch = np.array([[1.0, -1]]), stats.ttest_ind(A, B, equal_var=False)
    error = two_means.covariance.of_contrasts(contrast)[0] ** 0.5
    estimate, df = np.array([A.mean() - B.mean()]), two_means.df_of(contrast)
    row = two_means.table(estimate, error, 0.05, pd.Index(["a - b"]), df).iloc[0]
    assert (row.df, row.pvalue) == approx((welch.df, welch.pvalue))
    assert (row.lower, row.upper) == approx(tuple(welch.confidence_interval()))


def test_a_joint_test_matches_the_mean_of_f(two_means):
    df = two_means.df_of_all(np.eye(2))
    assert list(two_means.df_of_columns()) == approx([4, 7])
    assert stats.f(2, df).mean() == approx((stats.t(4).var() + stats.t(7).var()) / 2)


def test_they_survive_saving(tmp_path):
    """In a balanced design, the mean of 11 firms has 10, and a contrast within them the rest."""
    r = fr.fit("invest ~ center(year) + (1 | firm)", fr.load_dataset("grunfeld"))
    r.save(tmp_path / "model.json")
    assert list(fr.load(tmp_path / "model.json").tidy()["df"]) == approx([10, 208])
