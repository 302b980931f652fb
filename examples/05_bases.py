"""Polynomial and free bases: a linear model is linear in its coefficients, not in its inputs."""

import numpy as np
from course import advertising, save

import formulareg as fr

data = advertising()

# The training error falls with every degree. The cross-validated error need not.
degrees = {degree: f"sales ~ poly(TV, {degree}) + radio + TV:radio" for degree in range(1, 21)}
table = fr.compare(degrees, data, cv=10)
print(table[["mse_train", "mse_cv"]].rename_axis("degree").round(3), end="\n\n")
print(f"Cross-validation prefers degree {table.mse_cv.idxmin()}.\n")
save(fr.plot_errors(table, baseline=1, xlabel="degree"), "05_degrees.png")


# Any function of the inputs can be a column, your own included.
def saturating(budget):
    return 1 - np.exp(-budget / 40)


bases = {
    "line": "TV",
    "root": "sqrt(TV)",
    "spline": "bs(TV, df=5, lower_bound=0, upper_bound=300)",
    "saturating": "TV + saturating(TV)",
}
fits = {name: fr.fit(f"sales ~ {tv} + radio + TV:radio", data) for name, tv in bases.items()}
table = fr.compare(fits, data, cv=10)
print(table[["mse_train", "mse_cv"]].round(3), end="\n\n")
print(f"The best of these bases is: {table.mse_cv.idxmin()}.")
save(fr.plot_fits(fits, "TV"), "05_bases.png")
