"""A line does not suit a yes/no answer or a count. A family and a link do.

Both data sets are in the public domain, and come with statsmodels: the 1996 American National
Election Study, and the RAND Health Insurance Experiment.
"""

from course import save
from statsmodels.datasets import anes96, randhie

import formulareg as fr

voters = anes96.load_pandas().data  # vote is 1 for Dole; selfLR runs from left, 1, to right, 7.
line = fr.fit("vote ~ selfLR + age + income", voters)
curve = fr.fit("vote ~ selfLR + age + income", voters, family="binomial")
impossible = (~line.fittedvalues.between(0, 1)).sum()
print(f"The line gives {impossible} voters an impossible probability.\n")
print(curve.summary())

# A coefficient is a change in log odds. Its exp is a ratio of odds, and a slope is in probability.
ratio, slope = curve.tidy(exp=True).estimate["selfLR"], curve.slopes().estimate["selfLR"]
print(f"\nA step to the right multiplies the odds by {ratio:.2f}.")
print(f"On average it adds {slope:.3f} to the probability.")
save(curve.plot_fit("selfLR"), "vote.png")

# Poisson's variance is its mean. Visits to the doctor vary far more, so its errors are too small.
people, formula = randhie.load_pandas().data, "mdvis ~ lncoins + physlm + disea"
fits = {
    "Poisson": fr.fit(formula, people, family="poisson"),
    "robust": fr.fit(formula, people, family="poisson", cov_type="HC3"),
    "neg. binomial": fr.fit(formula, people, family="negative_binomial"),
}
print(f"\n{fr.table(fits)}\n")
widening = fits["robust"].bse["lncoins"] / fits["Poisson"].bse["lncoins"]
print(f"Allowing for that makes the error of lncoins {widening:.1f} times as large.")
save(fits["neg. binomial"].plot(), "visits.png")
