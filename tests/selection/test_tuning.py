import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

import formulareg as fr
from formulareg.numerics import folds
from tests.chunked import in_chunks
from tests.refitting import refits


@pytest.fixture
def subjects():
    """40 subjects with 5 near-copies each. The response has nothing to do with the 30 columns."""
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 31)).repeat(5, axis=0) + random.normal(0, 0.01, (200, 31))
    frame = pd.DataFrame(values, columns=["y", *(f"x{n}" for n in range(30))])
    return frame.assign(id=[f"s{n // 5}" for n in range(200)])


@pytest.mark.parametrize("most_dealt", [folds.MOST_DEALT, 10])
def test_a_tuned_lasso_keeps_subjects_whole(subjects, monkeypatch, most_dealt):
    monkeypatch.setattr(folds, "MOST_DEALT", most_dealt)
    model = fr.Model("y ~ . - id", "lasso", cluster="id")
    found = model.fit(subjects)
    assert found.df_model < 10 and fr.fit("y ~ . - id", subjects, "lasso").df_model > 25
    assert_allclose(
        model.fit(in_chunks(subjects.sample(frac=1, random_state=0), 23)).path, found.path
    )


def test_k_is_chosen_on_new_subjects(subjects):
    assert fr.fit("y ~ . - id", subjects, "knn", k="cv").k < 5
    found = fr.fit("y ~ .", subjects, "knn", k="cv", cluster="id")
    assert found.k > 20 and "MSE on new clusters" in str(found)


@pytest.mark.parametrize(
    ("method", "option"), [("knn", "k"), ("ridge", "penalty"), ("lasso", "penalty")]
)
def test_with_few_clusters_each_is_a_fold(table, method, option):
    model = fr.Model("y ~ a + b + c", method, weights="w", freq_weights="f", cluster="h")
    path = model.replace(**{option: "cv"}).fit(table).path
    for value in path.index[[2, 20]].tolist():
        found = fr.cross_validate(model.replace(**{option: value}), table)
        assert_allclose(path.loc[value], [found.mse, found.mse_se], rtol=1e-7)


@pytest.mark.parametrize("options", [{"method": "lasso"}, {"method": "knn", "k": "cv"}])
def test_outer_groups_reach_the_tuning(subjects, options):
    model = fr.Model("y ~ . - id", **options)
    splits = GroupKFold(3, shuffle=True, random_state=0).split(subjects, groups=subjects.id)
    expected = refits(model.replace(cluster="id").fit, subjects, splits)
    assert_allclose(fr.cross_validate(model, subjects, 3, "id").predictions, expected)
    row = fr.compare([model], subjects, cv=3, groups=subjects.id.to_numpy()).iloc[0]
    assert row.mse_cv == pytest.approx(((subjects.y - expected) ** 2).mean())
    assert row.mse_train == pytest.approx(model.replace(cluster="id").fit(subjects).mse)


@pytest.mark.parametrize(
    ("cluster", "message"), [(["g", "h"], "one kind"), (np.ones(83), "are in one")]
)
@pytest.mark.parametrize("options", [{"method": "ridge"}, {"method": "knn", "k": "cv"}])
def test_clusters_that_cannot_be_held_out(table, options, cluster, message):
    with pytest.raises(fr.DataError, match=message):
        fr.fit("y ~ a", table, cluster=cluster, **options)
