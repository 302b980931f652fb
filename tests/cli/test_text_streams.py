"""The command line, called from Python with output that takes text alone."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from formulareg.cli import main

DATA = Path(__file__).parents[2] / "data/grunfeld.csv"


def test_a_summary_goes_to_a_string():
    with redirect_stdout(io.StringIO()) as text:
        assert main(["fit", "invest ~ value", str(DATA)]) == 0
    assert "R²" in text.getvalue()
