"""KNN against linear regression: neighbours follow any shape, until noise columns scatter them."""

import numpy as np
import pandas as pd
from course import advertising, save

import formulareg as fr

data = advertising()

# One neighbour follows every row. More of them average the noise away, and then the shape too.
curves = [fr.fit("sales ~ TV", data, "knn", k=k) for k in (1, 9)]
save(fr.plot_fits([*curves, fr.fit("sales ~ TV", data)]), "07_curves.png")

models = {k: fr.Model("sales ~ TV + radio", "knn", k=k) for k in (1, 2, 3, 5, 9, 15, 25, 50)}
table = fr.compare(models | {"linear": "sales ~ TV + radio"}, data, cv=10)
save(fr.plot_errors(table, baseline="linear", xlabel="K"), "07_k.png")

# Columns of pure noise cost a linear model little, but they decide which rows are near.
random, errors = np.random.default_rng(0), {}
noise = pd.DataFrame(random.normal(size=(len(data), 20))).add_prefix("noise")
for count in (0, 1, 2, 5, 10, 20):
    noisy = data[["sales", "TV", "radio"]].join(noise.iloc[:, :count])
    rivals = {"KNN": fr.Model("sales ~ .", "knn", k="cv"), "linear": "sales ~ ."}
    errors[count] = fr.compare(rivals, noisy, cv=5).mse_cv
table = pd.DataFrame(errors).T.rename_axis(index="noise columns", columns="cross-validated MSE")
print(f"\n{table.round(2)}\n")

winners = table.idxmin(axis=1)
print(f"With no noise columns {winners[0]} wins. With 20, {winners[20]} wins.")
