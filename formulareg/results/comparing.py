"""The test between nested fits, of whichever kind."""

from __future__ import annotations

from typing import Any

import pandas as pd

from formulareg.errors import DataError
from formulareg.results.base import Result


def anova(*results: Result[Any]) -> pd.DataFrame:
    """Tests of fits of one kind, each against the one before, which it must contain.

    Where the larger of a pair has robust errors, the test is a Wald test with those.
    """
    are_results = len(results) > 1 and all(isinstance(each, Result) for each in results)
    if not (are_results and all(map(results[-1].tests_against, results))):
        raise DataError(
            "anova() compares two or more results of one method, with one output each, smallest "
            "first. For the terms of one result, call result.anova()."
        )
    return results[-1].nested_tests(results)
