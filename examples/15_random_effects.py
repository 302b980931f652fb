"""Random effects: groups share information, and count as the few that they are."""

import numpy as np
import pandas as pd
from course import save

import formulareg as fr

# Simulated, so that the truth is known: 30 regions, with 2 to 14 stores each.
rng = np.random.default_rng(0)
truth = pd.Series(rng.normal(size=30), [f"region {n:02}" for n in range(30)])
stores = pd.DataFrame({"region": truth.index.repeat(rng.integers(2, 15, size=30))})
stores["campaign"] = stores.region.isin(truth.index[::2]).astype(int)  # It does nothing.
stores["sales"] = 10 + stores.region.map(truth) + 2 * rng.normal(size=len(stores))
print(f"Data: {len(stores)} simulated stores in {len(truth)} regions.\n")

# A campaign is run by region. Least squares counts every store as a new test of it.
plain = fr.fit("sales ~ campaign", stores)
mixed = fr.fit("sales ~ campaign + (1 | region)", stores)
print(mixed, end="\n\n")
row = mixed.tidy().loc["campaign"]
print(
    f"Least squares gives the campaign an error of {plain.bse.campaign:.3f} on {plain.df_resid} df."
)
print(f"The mixed model gives {row.std_error:.3f} on {row.df:.1f} df.\n")

# A region's own mean is noisy. Its random effect is pulled towards zero, the more if it is small.
own = stores.groupby("region").sales.mean() - stores.sales.mean()
regions = fr.fit("sales ~ (1 | region)", stores)
pooled = regions.random_effects["region"].Intercept
errors = {"own means": own - truth, "random effects": pooled - truth}
for name, error in errors.items():
    print(f"The {name} miss the regions' true effects by an SD of {error.std():.3f}.")
print(f"The {min(errors, key=lambda name: errors[name].std())} are nearer.")

save(regions.plot_random_effects(), "15_regions.png")
