"""Choosing terms: search among subsets, or let a penalty shrink the coefficients."""

from course import advertising, save

import formulareg as fr

data = advertising()

# BIC charges for each coefficient, so a term must earn its place.
search = fr.select("sales ~ TV + radio + newspaper", data, by="bic")
print(search.path.round(1).to_string(index=False), end="\n\n")
print(f"Best subset chooses {search.best.model.formula}.\n")

# The lasso charges for the size of each coefficient. As the charge falls, terms come in.
lasso = fr.fit("sales ~ TV + radio + newspaper", data, "lasso", penalty="cv")
present = lasso.params_path.drop(columns="Intercept") != 0
entries = present.idxmax()[present.any()].sort_values(ascending=False)
print(f"The lasso lets in {', then '.join(entries.index)}.")
print(f"Cross-validation chooses the penalty {lasso.penalty:.3g}.")

save(lasso.plot_params_path(), "12_coefficients.png")
save(lasso.plot_path(), "12_errors.png")
