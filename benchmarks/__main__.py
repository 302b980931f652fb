"""Time formulareg beside its peers: python -m benchmarks [words in a job's name]."""

import sys
import warnings

from benchmarks import (
    glm,
    groups,
    growth,
    headline,
    interfaces,
    methods,
    mixed,
    panels,
    shapes,
    sizes,
)
from benchmarks.timing import report

SECTIONS = {
    "Headline jobs": headline.jobs,
    "Every method and function, at three sizes": sizes.jobs,
    "Other ways in": interfaces.jobs,
    "The other methods through those ways": methods.jobs,
    "Generalised linear models": glm.jobs,
    "Absorbed factors and instruments": panels.jobs,
    "Fits by group": groups.jobs,
    "Random effects": mixed.jobs,
    "Awkward shapes": shapes.jobs,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers warn of much, such as stopping at a given epoch.
    words = sys.argv[1:]

    def wanted(*names):
        return not words or any(word in name for word in words for name in names)

    for title, jobs in SECTIONS.items():
        report(title, [job for job in jobs() if wanted(title, job.name)])
    if wanted("Growth"):
        growth.report()
