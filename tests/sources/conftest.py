import pytest

from formulareg.sources import delimited, files


@pytest.fixture(params=["small", "streamed"])
def size(request, monkeypatch):
    """Runs a test with files read whole, and again with the same files taken for large."""
    if request.param == "streamed":
        monkeypatch.setattr(files, "SMALL_BYTES", -1)
        monkeypatch.setattr(files, "MOST_CHUNK_ROWS", 150)
        monkeypatch.setattr(delimited, "RUN_BYTES", 1500)
        monkeypatch.setattr(delimited, "COLUMN_BYTES", 0)
    return request.param


@pytest.fixture
def write(tmp_path):
    def written(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return written
