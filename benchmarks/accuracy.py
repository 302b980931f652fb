"""Correct digits on NIST's reference sets: python -m benchmarks.accuracy."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import formulareg as fr
from tests.solvers.test_least_squares import digits

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, linear = Path(os.environ["FORMULAREG_REFERENCE_DATA"], "nist"), []
    print("| Set | Coefficients | Limit | statsmodels | Standard errors | Limit |")
    print("|---|--:|--:|--:|--:|--:|")

    def show(name, figures):
        print(f"| {name} | {' | '.join(f'{max(figure, 0):.1f}' for figure in figures)} |")

    for name, facts in json.loads((folder / "certified.json").read_text()).items():
        data = pd.read_csv(folder / facts["file"], dtype=str).map(float)
        ours, theirs = fr.fit(facts["formula"], data), smf.ols(facts["formula"], data).fit()
        limit = facts["float64_digits"]
        figures = [
            digits(ours.params, facts["coef"]),
            limit["coef"],
            max(digits(theirs.params, facts["coef"]), 0),
        ]
        figures += [digits(ours.bse, facts["se"]), limit["se"]]
        linear += [figures] * (facts["kind"] == "lls")
        show(name, figures)
    show("Mean of the 11 linear sets", np.mean(linear, axis=0))
