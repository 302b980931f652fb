"""Dask frames, on threads and on a cluster of separate processes."""

import io
import os
import pickle
import time

import numpy as np
import pytest

import formulareg as fr
from formulareg.design.survey import head_of
from formulareg.numerics.blocks import Block
from formulareg.sources import open_source
from formulareg.sources.partitions import DaskSource, _Shared
from tests.chunked import FITS, assert_close, assert_same_fit, in_chunks, sample

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.xdist_group("dask")

DATA = sample()


def partitioned(data=DATA, count=10):
    return dd.from_pandas(data, npartitions=count)


@pytest.fixture(scope="module")
def cluster():
    settings = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with distributed.LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        **settings,
    ) as local:
        yield local


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        yield connected


class BlockDetector(pickle.Pickler):
    def persistent_id(self, value):
        assert not isinstance(value, Block), "Rows were sent."


@pytest.fixture
def no_rows_here(monkeypatch):
    """Fail if this process reads a partition, or if a pass brings it a block of rows."""
    reduce = DaskSource.reduce

    def watched(*arguments):
        state = reduce(*arguments)
        BlockDetector(io.BytesIO()).dump(state)
        return state

    monkeypatch.setattr(DaskSource, "tables", lambda *_: pytest.fail("Rows were fetched."))
    monkeypatch.setattr(DaskSource, "reduce", watched)


@pytest.mark.parametrize(("formula", "settings"), FITS)
def test_methods_on_a_cluster(client, no_rows_here, formula, settings):
    found = fr.fit(formula, partitioned(count=3), **settings)
    expected = fr.fit(formula, DATA, **settings)
    assert_same_fit(found, expected)
    assert str(found.summary()) == str(expected.summary())


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y ~ x | firm + g:lost", {"cluster": "firm", "weights": "w"}),
        ("y ~ 1 | firm + g | x ~ y2 + z", {"cov_type": "HC2"}),
        ("f ~ x | firm + g", {"family": "poisson", "cluster": "firm"}),
    ],
)
def test_absorbed_factors_and_instruments_on_a_cluster(client, no_rows_here, formula, settings):
    found, expected = (fr.fit(formula, data, **settings) for data in (partitioned(count=2), DATA))
    assert_same_fit(found, expected)
    assert str(found) == str(expected)


def test_the_band_of_lad_stays_on_the_cluster(client, no_rows_here):
    data = sample(30_000)
    found = fr.fit("y ~ x + z", partitioned(data, 3).persist(), "lad")
    assert_close(found.params, fr.fit("y ~ x + z", data, "lad").params)


def test_stochastic_descent_on_a_cluster(client, no_rows_here):
    options = {"batch_size": 1, "epochs": 3, "tol": None}
    found = fr.fit("y ~ x + z", partitioned(count=3), "gd", **options)
    expected = fr.fit("y ~ x + z", in_chunks(DATA, 200), "gd", **options)
    assert_close(found.params, expected.params)


def test_slopes_on_a_cluster(client, no_rows_here):
    found = fr.fit("y ~ x * g", partitioned(count=3))
    assert_close(found.slopes(), fr.fit("y ~ x * g", DATA).slopes(), 1e-7)
    with pytest.raises(fr.DataError, match="not an input"):
        found.slopes("absent")


def test_a_tree_with_empty_partitions_keeps_the_order():
    frame, data = partitioned(count=20), DATA[(DATA.index >= 70) & (DATA.x > -1)]
    found = fr.fit("y ~ scale(x) + g", frame[(frame.index >= 70) & (frame.x > -1)])
    expected = fr.fit("y ~ scale(x) + g", data)
    assert_same_fit(found, expected)
    assert_close(found.resid, expected.resid)
    assert_close(found.slopes(), expected.slopes(), 1e-7)


def test_descent_and_cross_validation():
    frame = partitioned(count=2)
    found = fr.fit("y ~ x + z", frame, "gd")
    np.testing.assert_allclose(found.params, fr.fit("y ~ x + z", DATA).params, atol=1e-4)
    assert_same_fit(fr.fit("y ~ x + z", frame, "lasso"), fr.fit("y ~ x + z", DATA, "lasso"), 1e-7)


def test_a_worker_passes_a_fold_on_without_looking_inside_it():
    cache = {}
    sent = pickle.dumps(_Shared(lambda tables: cache.setdefault("filled", tables)))
    received = pickle.loads(sent)
    assert received.fold("a table") == "a table"
    assert pickle.dumps(received) == sent


def test_the_heads_hold_no_rows():
    head = head_of(open_source(partitioned(count=2)), ["y", "x"], ()).to_frame()
    block = fr.fit("y ~ x", partitioned(count=2)).record.training.rows.head()
    rows = set(zip(DATA.x, DATA.y, strict=True))
    for x, y in [(head.x, head.y), block.table[1:]]:
        assert len(rows & set(zip(x, y, strict=True))) < len(x) / 20


def test_predictions_are_lazy(client):
    fitted = fr.fit("y ~ ns(x, df=3) + g", DATA)
    unreadable = partitioned().map_partitions(lambda part: 1 / 0, meta=partitioned()._meta)
    assert isinstance(fitted.predict(unreadable), dd.Series)
    frame = partitioned(count=3)
    assert_close(
        frame.assign(p=fitted.predict(frame)).p.compute().rename(None), fitted.predict(DATA)
    )
    assert_close(
        fitted.predict(frame, interval="prediction").compute(),
        fitted.predict(DATA, interval="prediction"),
    )
    assert_close(fitted.evaluate(frame), fitted.evaluate(DATA))


def test_errors_come_back_as_they_are(client):
    with pytest.raises(fr.DataError, match="infinite or undefined in .* 599"):
        fr.fit("y ~ log(z)", partitioned(DATA.assign(z=np.arange(600)[::-1]), 3))


def test_a_worker_killed_mid_fit(client, tmp_path):
    marker, here = str(tmp_path / "killed"), os.getpid()

    def dying(part):
        if (
            len(part)
            and part.index[0] == 420
            and os.getpid() != here
            and not os.path.exists(marker)
        ):
            time.sleep(0.2)  # Other partitions' states are then on this worker, and are lost.
            os.mkdir(marker)
            os._exit(1)
        return part

    before = set(client.run(os.getpid).values())
    frame = partitioned().map_partitions(dying, meta=partitioned()._meta)
    assert_same_fit(fr.fit("y ~ x + z", frame), fr.fit("y ~ x + z", DATA))
    assert os.path.exists(marker)
    client.wait_for_workers(2, timeout=60)  # Closing a cluster while a worker restarts can hang.
    assert before - set(client.run(os.getpid).values())
