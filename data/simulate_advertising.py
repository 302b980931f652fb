"""Write advertising_simulated.csv: 200 made-up markets. No real data go into it."""

from pathlib import Path

import numpy as np
import pandas as pd

DIET_EFFECTS = {"classic": 0.0, "light": 0.8, "zero": -0.6}


def simulate(markets=200, seed=2027):
    """Radio makes TV work better, and newspaper only follows radio: it has no effect itself."""
    random = np.random.RandomState(seed)  # Unlike Generator's, its stream never changes.
    tv = random.uniform(1, 300, markets).round(1)
    radio = random.uniform(0, 50, markets).round(1)
    newspaper = (0.5 * radio + random.gamma(2, 9, markets)).round(1)
    diet = pd.Series(random.choice(list(DIET_EFFECTS), markets))
    expected = 4 + 0.45 * np.sqrt(tv) + 0.03 * radio + 0.001 * tv * radio + diet.map(DIET_EFFECTS)
    sales = (expected + random.normal(0, 0.8, markets)).round(1)
    columns = {"TV": tv, "radio": radio, "newspaper": newspaper, "diet": diet, "sales": sales}
    return pd.DataFrame(columns)


if __name__ == "__main__":
    simulate().to_csv(Path(__file__).with_name("advertising_simulated.csv"), index=False)
