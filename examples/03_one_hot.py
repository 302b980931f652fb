"""One-hot coding: how a category becomes columns of numbers."""

import numpy as np
from course import advertising, save

import formulareg as fr

data = advertising()
data["airtime"] = np.select([data.radio < 15, data.radio < 35], ["low", "medium"], "high")

# Without an intercept each level has a 0/1 column, and its coefficient is that level's mean.
_, columns = fr.design_matrices("sales ~ 0 + airtime", data)
print(columns.set_axis(data.airtime).head(), end="\n\n")
means = fr.fit("sales ~ 0 + airtime", data)

# Those columns add up to an intercept. So with one, a level is left out as the reference,
# and each coefficient is a difference from it.
differences = fr.fit("sales ~ airtime", data)
print(fr.table({"means": means, "differences": differences}), end="\n\n")
print(data.groupby("airtime").sales.mean().round(2).to_string(), end="\n\n")
gap = (means.fittedvalues - differences.fittedvalues).abs().max()
print(f"The fitted values of the two codings differ by at most {gap:.6f}.")

# Beside a number, a category moves the line up or down.
save(fr.fit("sales ~ TV + airtime", data).plot_fit("TV", by="airtime"), "03_parallel_lines.png")
