"""Several outputs: one design, solved once, with a column of coefficients for each."""

from course import advertising, save

import formulareg as fr

data = advertising()

# What do the TV and radio budgets say of sales, and of the newspaper budget?
both = fr.fit("sales + newspaper ~ TV + radio", data)
print(both.params.round(4), end="\n\n")
print(both.predict({"TV": [50, 250], "radio": [10, 40]}).round(1), end="\n\n")

# The outputs share the work, not information: each gets the answer that it would get alone.
for output in both.responses:
    alone = fr.fit(f"{output} ~ TV + radio", data)
    gap = (both[output].params - alone.params).abs().max()
    print(f"{output}: R-squared {both.rsquared[output]:.3f}; {gap:.6f} from its own fit.")

save(both["newspaper"].plot_fit("radio"), "10_newspaper.png")
