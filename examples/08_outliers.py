"""LAD against OLS: squares let one wrong row pull the line, and absolute values do not."""

from course import advertising, save

import formulareg as fr

data = advertising()

# Misplace the decimal point of the sales in the market with the largest TV budget.
spoiled = data.copy()
spoiled.loc[data.TV.idxmax(), "sales"] *= 10

fits, moves = {}, {}
for method in ("OLS", "LAD"):
    clean = fr.fit("sales ~ TV", data, method.lower())
    fits[method] = fr.fit("sales ~ TV", spoiled, method.lower())
    before, after = clean.params["TV"], fits[method].params["TV"]
    moves[method] = abs(after - before)
    print(f"{method}: the slope goes from {before:.4f} to {after:.4f}.")
print(f"{min(moves, key=moves.get)} moves less.")

# Cook's distance measures how far the fit would move without each row.
cooks = fits["OLS"].influence().cooks_d
print(f"Row {cooks.idxmax()} has the largest Cook's distance: {cooks.max():.1f}.")

ax = fr.plot_fits(fits)
ax.set(ylim=(0, 1.2 * data.sales.max()), title="The spoiled row lies far above the top right")
save(ax, "08_lines.png")
save(fits["OLS"].plot(), "08_residuals.png")
