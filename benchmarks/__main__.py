"""Time formulareg beside its peers.

python -m benchmarks            # The headline jobs, in under five minutes.
python -m benchmarks KNN LAD    # Every job whose name or section has one of these words.
python -m benchmarks all        # Everything, in about an hour.

The peers come with `pip install -e ".[bench]"` and `pip install --no-deps adelie`, which
asks for an older numpy than it needs.
"""

import sys
import warnings

from benchmarks import (
    familiar,
    glm,
    groups,
    growth,
    headline,
    interfaces,
    methods,
    mixed,
    panels,
    penalised,
    shapes,
    sizes,
)
from benchmarks.timing import report

SECTIONS = {
    "Headline jobs": headline.jobs,
    "Beside statsmodels, scikit-learn and pyfixest": familiar.jobs,
    "Every method and function, at three sizes": sizes.jobs,
    "Other ways in": interfaces.jobs,
    "The other methods through those ways": methods.jobs,
    "Generalised linear models": glm.jobs,
    "Absorbed factors and instruments": panels.jobs,
    "Penalised fits": penalised.jobs,
    "Fits by group": groups.jobs,
    "Random effects": mixed.jobs,
    "Awkward shapes": shapes.jobs,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers warn of much, such as stopping at a given epoch.
    words, failures = sys.argv[1:] or ["Headline"], 0

    def wanted(*names):
        return "all" in words or any(word in name for word in words for name in names)

    for title, jobs in SECTIONS.items():
        failures += report(title, [job for job in jobs() if wanted(title, job.name)])
    if wanted("Growth"):
        growth.report()
    sys.exit(f"Jobs that could not be timed: {failures}." if failures else 0)
