"""Whether ten times the rows cost more than ten times the time or memory."""

from functools import partial

import formulareg as fr
from benchmarks.data import formula, numeric, with_factor
from benchmarks.timing import best_times, milliseconds, peak_megabytes

TERMS = formula(5) + " + g"
CALLS = {
    "OLS and its summary": lambda frame: str(fr.fit(TERMS, frame)),
    "OLS, a level for every 10 rows, clustered": lambda frame: (
        fr.fit(TERMS + " + C(id)", frame, cluster="id").bse
    ),
    "LAD": lambda frame: fr.fit(TERMS, frame, "lad"),
    "KNN, a tenth as many queries": lambda frame: fr.fit(formula(3), frame, "knn").predict(
        frame.iloc[::10]
    ),
    "Descent, to convergence": lambda frame: fr.fit(TERMS, frame, "gd"),
    "Lasso, tuned": lambda frame: fr.fit(TERMS, frame, "lasso"),
    "`cross_validate`": lambda frame: fr.cross_validate(TERMS, frame),
}


def report():
    frames = [
        with_factor(with_factor(numeric(rows, 5), "g", 20), "id", rows // 10, text=False)
        for rows in (1_000_000, 10_000_000)
    ]
    print("\n### Growth\n\n| Job | 1M rows, ms | 10M rows, ms | 1M rows, MB | 10M rows, MB |")
    print("|---|--:|--:|--:|--:|")
    for name, call in CALLS.items():
        calls = [partial(call, frame) for frame in frames]
        cells = [milliseconds(best_times([each])[0]) for each in calls]
        cells += [f"{peak_megabytes(each):,.0f}" for each in calls]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
