"""The cost of solving: directly, or by batch, mini-batch or stochastic gradient descent.

With n rows and p columns, a direct solution costs about n·p² operations, and an epoch of
descent about n·p. So descent can pay only if it needs fewer epochs than there are columns.
"""

import time

import pandas as pd
from course import advertising, save

import formulareg as fr

data = advertising().sample(50_000, replace=True, random_state=0)  # Enough rows to time.
formula = "sales ~ TV * radio + newspaper"
models = {
    "direct": fr.Model(formula),
    "batch": fr.Model(formula, "gd"),  # A step looks at every row,
    "mini-batch": fr.Model(formula, "gd", batch_size=64),  # or at 64,
    "stochastic": fr.Model(formula, "gd", batch_size=1),  # or at one.
}

costs, ax = {}, None
for name, model in models.items():
    model.fit(data)  # The first call may load or compile code, so it is not timed.
    start = time.perf_counter()
    result = model.fit(data)
    costs[name] = {"ms": 1000 * (time.perf_counter() - start), "epochs": 0, "mse": result.mse}
    if model.method == "gd":
        costs[name]["epochs"] = len(result.history)
        ax = result.plot_history(ax=ax)

table = pd.DataFrame.from_dict(costs, orient="index")
print(table.round({"ms": 1}), end="\n\n")
print(f"The quickest here was: {table.ms.idxmin()}.")
print(f"The four errors differ by at most {table.mse.max() - table.mse.min():.6f}.")
save(ax, "11_epochs.png")
