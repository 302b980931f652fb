"""Training and test error: judge a model on rows that it has not seen."""

from course import advertising

import formulareg as fr

data = advertising()
train, test = fr.split(data, test_size=0.2, seed=0)

formulas = [
    "sales ~ TV",
    "sales ~ radio",
    "sales ~ newspaper",
    "sales ~ TV + radio + newspaper",
    "sales ~ TV + radio",
    "sales ~ TV * radio",
]
# An added term can never raise the training error, so that error cannot choose a model.
table = fr.compare(formulas, train, test=test)
print(table[["rsquared_train", "mse_train", "mse_test"]].round(3).to_string(), end="\n\n")
best = table.mse_test.idxmin()
print(f"The lowest test error is that of {best}: {table.mse_test[best]:.3f}.")

# One split is noisy. Cross-validation lets every row be a test row once.
folds = fr.cross_validate(best, data, folds=10)
print(f"Its error over ten folds is {folds.mse:.3f}, with a standard error of {folds.mse_se:.3f}.")
