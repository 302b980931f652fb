"""Hidden causes: fixed effects remove those that stay put, and an instrument the others."""

import numpy as np
import pandas as pd
from course import advertising, save

import formulareg as fr

EFFECT, YEARS = 0.05, 6
markets, rng = advertising(), np.random.default_rng(0)

# Follow each market for some simulated years, in which the effect of TV is known. Budgets go where
# sales are high anyway: to big markets, and to years of high demand. We observe neither cause.
market, year = np.divmod(np.arange(len(markets) * YEARS), YEARS)
size = markets["sales"].to_numpy()[market]
demand, price, noise = rng.normal(size=(3, len(market)))
tv = 10 * size + 20 * demand - 20 * price
sales = size + 0.2 * year + EFFECT * tv + demand + noise
panel = pd.DataFrame({"sales": sales, "TV": tv, "price": price, "market": market, "year": year})

formulas = {
    "pooled": "sales ~ TV",
    # Each market is compared only with itself, so its size drops out.
    "fixed effects": "sales ~ TV | market + year",
    # The price of airtime moves the budget, and has no other way to move sales.
    "instrumented": "sales ~ 1 | market + year | TV ~ price",
}
fits = {name: fr.fit(formula, panel, cluster="market") for name, formula in formulas.items()}
print(fr.table(fits), end="\n\n")

for name, fit in fits.items():
    lower, upper = fit.conf_int().loc["TV"]
    verdict = "holds" if lower < EFFECT < upper else "misses"
    print(f"The {name} interval, {lower:.3f} to {upper:.3f}, {verdict} the true {EFFECT}.")
strength = fits["instrumented"].instrument_tests().loc["First-stage F of TV", "statistic"]
print(f"The first-stage F is {strength:.0f}. Under 10, the instrument would be too weak to trust.")

save(fits["instrumented"].plot_coefficients(), "13_effect.png")
