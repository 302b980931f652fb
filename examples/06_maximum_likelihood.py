"""Least squares is maximum likelihood, if the noise is Gaussian."""

import numpy as np
from course import advertising
from scipy import optimize, stats

import formulareg as fr

data = advertising()
result = fr.fit("sales ~ TV", data)


def negative_log_likelihood(parameters):
    """For sales = intercept + slope · TV + noise of standard deviation σ."""
    intercept, slope, log_sigma = parameters
    return -stats.norm.logpdf(data.sales, intercept + slope * data.TV, np.exp(log_sigma)).sum()


# A general optimiser, which knows nothing of least squares, starts from a flat line.
start = [data.sales.mean(), 0, np.log(data.sales.std())]
found = optimize.minimize(negative_log_likelihood, start, method="Nelder-Mead", tol=1e-9)
intercept, slope, log_sigma = found.x

print(f"{'':16}{'optimiser':>12}{'fit()':>12}")
for name, theirs, ours in [
    ("intercept", intercept, result.params["Intercept"]),
    ("slope", slope, result.params["TV"]),
    ("noise variance", np.exp(2 * log_sigma), result.sigma2_mle),
    ("log-likelihood", -found.fun, result.llf),
]:
    print(f"{name:16}{theirs:12.4f}{ours:12.4f}")

# The likeliest variance divides by n, like the MSE. The unbiased one divides by n - 2.
print(f"\nThe training MSE is {result.mse:.4f}, and the unbiased variance {result.scale:.4f}.")
